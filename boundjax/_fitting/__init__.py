"""Running work on every class of a family, in batches, on all the rows or on some of them."""
