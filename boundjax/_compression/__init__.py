"""Describing a model in few bits: the code, and the search for weights that it makes cheap."""
