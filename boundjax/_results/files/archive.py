"""The saved file: an uncompressed zip of one JSON document and numbered .npy arrays."""

import contextlib
import functools
import io
import json
import math
import os
import secrets
import stat
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from boundjax._numerics.pytrees import PyTree
from boundjax._results.files.schema import VERSION

FORMAT = "boundjax.selection"

_DOCUMENT = "selection.json"
_READ_HEADER = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class Unreadable(ValueError):
    """A file that cannot be loaded, for the reason given."""


def write_archive(path: Path, document: dict[str, PyTree], arrays: Sequence[np.ndarray]) -> None:
    """Replace the file at `path` whole, or leave it as it was."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in. Create it first.")
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal results make equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for number, array in enumerate(arrays):
            entry = zipfile.ZipInfo(f"arrays/{number}.npy")
            entry.file_size = array.nbytes  # Lets zipfile see that it needs 64-bit sizes.
            with archive.open(entry, "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[io.BufferedWriter]:
    """A draft that takes the place of `path`, and its permissions, once it has been written."""
    target = path.resolve()
    old = target.stat() if target.exists() else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        kind = IsADirectoryError if target.is_dir() else OSError
        raise kind(
            f"{path} is not an ordinary file, so it is not replaced. Save under another name."
        )
    if old is not None and not (old.st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"{path} is read-only. Make it writable, or save under another name.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        # A result may hold training rows, so nobody else may open the draft of a private file.
        opener = functools.partial(os.open, mode=0o666 if old is None else 0o600)
        with open(draft, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            # Only root may give a file away, and Windows has no owners.
            for owner in (-1, old.st_uid):
                with contextlib.suppress(AttributeError, PermissionError):
                    os.chown(draft, owner, old.st_gid)
            draft.chmod(stat.S_IMODE(old.st_mode))
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def read_archive(path: Path) -> tuple[dict[str, PyTree], list[np.ndarray]]:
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


def _checked(document: object) -> dict[str, PyTree]:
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
