"""What a selection returns: its predictions, tables, plots and files."""
