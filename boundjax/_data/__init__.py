"""The user's rows: read, checked, split and preprocessed, once."""
