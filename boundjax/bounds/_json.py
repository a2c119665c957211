"""A certificate's fields as strict, versioned JSON."""

import json
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.pytrees import PyTree, RawInput, is_traced
from boundjax.bounds._claim import Claim

FORMAT = "boundjax.certificate"
VERSION = 1

_NUMBERS = ("bound", "empirical", "n", "delta", "status", "low", "high")
_TABLES = ("inputs", "terms", "shares")


def encode(fields: dict[str, PyTree]) -> str:
    """Write the fields as JSON. JSON has no infinity or NaN, so those are written as strings."""
    if is_traced(fields):
        raise TypeError("A traced certificate has no values. Call `to_json` outside `jit`.")
    document = {
        "format": FORMAT,
        "version": VERSION,
        "theorem": fields["theorem"],
        **{name: jax.tree.map(_write, fields[name]) for name in _NUMBERS + _TABLES},
        "assumptions": list(fields["assumptions"]),
    }
    if fields.get("_claim") is not None:
        document["claim"] = vars(fields["_claim"])
    return json.dumps(document, allow_nan=False)


def decode(text: str) -> dict[str, PyTree]:
    """The fields that `encode` wrote."""
    remedy = "Pass the text that `Certificate.to_json` returned."
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"`text` is not complete JSON ({error}). {remedy}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"`text` is not a boundjax certificate. {remedy}")
    if document.get("version") != VERSION:
        raise ValueError(
            f"`text` is a certificate of version {document.get('version')!r}, and this boundjax "
            f"reads version {VERSION}. Upgrade boundjax."
        )
    try:
        return {
            "theorem": str(document["theorem"]),
            "assumptions": tuple(map(str, document["assumptions"])),
            "_claim": Claim(**document["claim"]) if "claim" in document else None,
            **{name: _read(document[name]) for name in _NUMBERS},
            **{name: {k: _read(v) for k, v in document[name].items()} for name in _TABLES},
        }
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"`text` has a missing or damaged field ({error}). {remedy}") from error


def _write(leaf: ArrayLike) -> object:
    value = np.asarray(leaf).tolist()
    return jax.tree.map(lambda number: number if math.isfinite(number) else str(number), value)


def _read(value: RawInput) -> jax.Array:
    if np.asarray(value).dtype.kind == "i":
        return jnp.asarray(np.asarray(value, np.int32))
    return jnp.asarray(np.asarray(value, object).astype(str).astype(float))
