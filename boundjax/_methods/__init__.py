"""The ways to fit, certify and rank a family's classes, with a file for each."""
