"""Tools that know nothing of learning: pytrees, compiling, rounding, root finding and loops."""
