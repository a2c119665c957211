"""Tables and plots of plain numbers."""
