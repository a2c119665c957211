"""Classes whose models are weighted averages of other classes' models."""
