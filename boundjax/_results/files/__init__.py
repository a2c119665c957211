"""The .bjx file format, which docs/results.md describes."""
