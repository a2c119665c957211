"""The built-in model classes, a file for each."""
