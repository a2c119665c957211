"""Importing the optional dependencies, with an error that says how to get them."""

import importlib
from types import ModuleType

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "matplotlib": "matplotlib", "pandas": "pandas"}


def import_extra(module: str, purpose: str) -> ModuleType:
    """Import a module of an extra, without which `purpose` cannot work."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or package).partition(".")[0] != package:
            raise  # The extra is there, and something that it needs is not.
        distribution = _DISTRIBUTIONS[package]
        raise ModuleNotFoundError(
            f"{purpose} needs {distribution}, which is not installed. "
            f"Install it with `pip install {distribution}`.",
            name=package,
        ) from error
