"""Saving and loading a selection."""


def load() -> None:
    raise NotImplementedError
