"""The saved file: an uncompressed zip of one JSON document and numbered .npy arrays."""

import io
import json
import math
import os
import secrets
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = "boundjax.selection"
VERSION = 1

_DOCUMENT = "selection.json"
_READ_HEADER = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class Unreadable(ValueError):
    """A file that cannot be loaded, for the reason given."""


def write_archive(path: Path, document: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
    """Replace the file at `path` whole, or leave it as it was."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in. Create it first.")
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                # A bare ZipInfo has a fixed date, so that equal results make equal files.
                archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
                for number, array in enumerate(arrays):
                    entry = zipfile.ZipInfo(f"arrays/{number}.npy")
                    entry.file_size = array.nbytes  # Lets zipfile see that it needs 64-bit sizes.
                    with archive.open(entry, "w") as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The document and the arrays. The memory that they take is bounded by the file's size."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise Unreadable(
                "it is not a file that Selection.save wrote. If it is a pickle, use pickle.load."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                if _DOCUMENT not in archive.namelist():
                    raise Unreadable("it is a zip archive, but not one that Selection.save wrote.")
                _check_sizes(archive.infolist(), os.fstat(file.fileno()).st_size)
                document = _checked(json.loads(archive.read(_DOCUMENT)))
                count = sum(name.endswith(".npy") for name in archive.namelist())
                return document, [_array(archive.read(f"arrays/{i}.npy")) for i in range(count)]
        except (Unreadable, MemoryError):
            raise
        except Exception as error:  # zipfile, json and NumPy have a dozen types between them.
            raise damaged(error) from error


def damaged(cause: Exception | str) -> Unreadable:
    return Unreadable(f"it is truncated or damaged ({cause}). Copy it or save it again.")


def _check_sizes(entries: Sequence[zipfile.ZipInfo], file_size: int) -> None:
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise Unreadable(
            "its entries are compressed, and could expand to any size. Selection.save never "
            "compresses them: use the file as it was saved."
        )
    claimed = sum(max(entry.file_size, entry.compress_size) for entry in entries)
    if claimed > file_size:
        raise damaged(f"it has {file_size:,} bytes, but claims to hold {claimed:,}")


def _checked(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Unreadable("it is a zip archive, but not one that Selection.save wrote.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise damaged(f"its version is {version!r}")
    if version > VERSION:
        raise Unreadable(
            f"it has the newer format version {version}, and this boundjax reads up to version "
            f"{VERSION}. Upgrade boundjax."
        )
    return document


def _array(content: bytes) -> np.ndarray:
    stream = io.BytesIO(content)
    shape, _, dtype = _READ_HEADER[np.lib.format.read_magic(stream)](stream)
    # NumPy would allocate whatever the header asks for before finding that the data is not there.
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    if not dtype.hasobject and claimed != len(content) - stream.tell():
        raise damaged(f"an array of {len(content):,} bytes claims to hold {claimed:,}")
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
