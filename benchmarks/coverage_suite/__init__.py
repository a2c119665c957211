"""Problems whose true risk is known exactly, on which certificates are counted as kept or missed.

Each module named `*_cells` has a list `CELLS`. Every cell also names a fault, whose bound must miss
too often: a cell that it passes would pass a broken library too.
"""

import importlib
import pkgutil

from .trials import Cell


def all_cells() -> list[Cell]:
    names = sorted(m.name for m in pkgutil.iter_modules(__path__) if m.name.endswith("_cells"))
    return [cell for name in names for cell in importlib.import_module(f".{name}", __name__).CELLS]
