"""What the user is shown: warnings at their own line, progress, and safe forms of their words."""

import contextlib
import inspect
import os
import warnings
from pathlib import Path

from tqdm import tqdm

QUIET_SECONDS = 2

_PACKAGE = str(Path(__file__).parent.parent)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, naming the first line of the call stack that lies outside boundjax."""
    inside = (_PACKAGE + os.sep, contextlib.__file__)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), category, stacklevel=level)


def progress_bar(total: int, unit: str, *, silent: bool) -> tqdm:
    """A bar that shows only on a terminal, and only once the work has taken a while."""
    disable = True if silent else None
    return tqdm(total=total, unit=unit, leave=False, delay=QUIET_SECONDS, disable=disable)


def printable(text: str) -> str:
    """The text on one line, with no control character that a terminal would obey."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def error_text(error: BaseException) -> str:
    return printable(f"{type(error).__name__}: {error}")
