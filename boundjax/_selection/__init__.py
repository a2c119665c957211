"""The methods, `select`, and its result."""
