"""Values as JSON nodes and arrays, and back. docs/results.md describes the nodes."""

import hashlib
import math
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.labels import Labels
from boundjax._numerics.pytrees import PyTree
from boundjax._results.files.archive import Unreadable
from boundjax._results.files.schema import field_names, own_name, own_types

Node = Any
"""A value as JSON holds it."""

# A file's guards are made again when it is loaded, and it holds nothing of the rows.
_UNSAVED_FIELDS = ("_guards", "witness", "_seen")
# NumPy's format has no name for these, so they are stored as their bits.
_NARROW_FLOATS = {"bfloat16": jnp.bfloat16}


def foreign_parts(value: PyTree, place: str) -> Iterator[tuple[str, PyTree]]:
    """The largest parts of `value` that are not data, such as functions, each with its place."""
    if _is_data(value) or isinstance(value, Labels):
        return
    if (children := _children(value)) is None:
        yield place, value
        return
    for step, child in children.items():
        yield from foreign_parts(child, f"{place}.{step}")


class Unsavable(TypeError):
    """A part of a result that is neither data nor something that `load` can be given again."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"This result holds {what}, which cannot be saved as arrays and JSON. Nothing was "
            "written. Use pickle.dump(result, file) instead, and load only pickles that you trust."
        )


class Encoder:
    """Turns values into nodes, and collects their arrays.

    Args:
        suppliable: The foreign parts that `load` can get from its arguments, by place.
    """

    def __init__(self, suppliable: dict[str, Node]) -> None:
        self.arrays: list[np.ndarray] = []
        self.needed: set[str] = set()
        self._numbers: dict[Hashable, int] = {}
        self._skeletons = {place: _skeleton(part) for place, part in suppliable.items()}

    def encode(self, value: PyTree) -> PyTree:
        if _is_array(value):
            return self._array(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if _is_data(value):
            return value
        if (children := _children(value)) is None:
            return self._supplied(value)
        nodes = {step: self.encode(child) for step, child in children.items()}
        if name := own_name(value):
            return {"type": name, "fields": nodes}
        if isinstance(value, dict):
            return {"dict": [[self.encode(key), node] for key, node in nodes.items()]}
        return {"list" if isinstance(value, list) else "tuple": list(nodes.values())}

    def _array(self, value: PyTree) -> dict[str, Node]:
        node: dict[str, Node] = {"as": "scalar" if isinstance(value, np.generic) else "numpy"}
        if isinstance(value, jax.Array):
            node = {"as": "jax"}
            if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                node = {"as": "key", "impl": str(jax.random.key_impl(value))}
                value = jax.random.key_data(value)
        array = np.asarray(value, order="C")
        if array.dtype.name in _NARROW_FLOATS:
            node["dtype"], array = array.dtype.name, array.view(f"u{array.itemsize}")
        if array.dtype.kind not in "biufcmMSU" or array.dtype.isbuiltin == 2:
            raise Unsavable(f"an array of dtype {array.dtype}")
        # Classes share much, such as their scalers and centres, and each array is written once.
        content = (array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest())
        if content not in self._numbers:
            self._numbers[content] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._numbers[content], **node}

    def _supplied(self, value: PyTree) -> dict[str, Node]:
        skeleton = _skeleton(value)
        place = next((at for at, other in self._skeletons.items() if _same(other, skeleton)), None)
        if place is None:
            raise Unsavable(f"an object of type {type(value).__name__}")
        self.needed.add(place)
        leaves = [self.encode(leaf) for leaf in jax.tree.leaves(value) if _is_data(leaf)]
        return {"supplied": place, "leaves": leaves}


class Mismatch(ValueError):
    """What `load` was given is not what the saved result was made with."""


class Decoder:
    """Turns nodes into values. `supplied` must hold the foreign parts that they name, by place."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.supplied: dict[str, Node] = {}
        self._arrays = arrays
        self._on_device: dict[tuple[int, np.dtype], jax.Array] = {}

    def decode(self, node: Node) -> PyTree:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(map(self.decode, items))
            case {"list": list(items)}:
                return list(map(self.decode, items))
            case {"dict": list(pairs)}:
                return {self.decode(key): self.decode(value) for key, value in pairs}
            case {"array": int(number)}:
                return self._array(number, node)
            case {"type": str(name), "fields": dict(fields)}:
                return self._instance(name, fields)
            case {"supplied": str(place), "leaves": list(leaves)}:
                return self._filled(place, leaves)
        raise ValueError(f"the node {str(node)[:60]} has no meaning")

    def _array(self, number: int, node: dict[str, Node]) -> PyTree:
        array = self._arrays[number]
        if "dtype" in node:
            array = array.view(_NARROW_FLOATS[node["dtype"]])
        if node["as"] in ("numpy", "scalar"):
            return array[()] if node["as"] == "scalar" else array
        if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            raise Unreadable(
                "it was saved in JAX's 64-bit mode, and rounding would change the certified model. "
                'Call jax.config.update("jax_enable_x64", True) first.'
            )
        if (number, array.dtype) not in self._on_device:
            self._on_device[number, array.dtype] = jax.device_put(array)
        held = self._on_device[number, array.dtype]
        return jax.random.wrap_key_data(held, impl=node["impl"]) if node["as"] == "key" else held

    def _instance(self, name: str, nodes: dict[str, Node]) -> PyTree:
        remedy = "which this boundjax does not know. If a newer one wrote it, upgrade boundjax."
        if name not in own_types():
            raise Unreadable(f"it holds the type {name!r}, {remedy}")
        fields = _field_names(own_types()[name])
        if unknown := sorted(nodes.keys() - fields.keys()):
            raise Unreadable(f"its {name} has the field {unknown[0]!r}, {remedy}")
        return own_types()[name](**{fields[key]: self.decode(node) for key, node in nodes.items()})

    def _filled(self, place: str, nodes: list[Node]) -> PyTree:
        """The supplied part at `place`, holding the saved arrays and numbers."""
        if place not in self.supplied:
            raise Mismatch(f"nothing was passed for {place}")
        leaves, structure = jax.tree.flatten(self.supplied[place])
        slots = sum(map(_is_data, leaves))
        if slots != len(nodes):
            raise Mismatch(f"{place} holds {slots} arrays or numbers, but {len(nodes)} were saved")
        saved = map(self.decode, nodes)
        filled = [next(saved) if _is_data(leaf) else leaf for leaf in leaves]
        return jax.tree.unflatten(structure, filled)


def _is_array(value: PyTree) -> bool:
    return isinstance(value, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def _is_data(value: PyTree) -> bool:
    return value is None or isinstance(value, bool | int | float | str) or _is_array(value)


def _field_names(kind: type) -> dict[str, str]:
    return {key: name for key, name in field_names(kind).items() if name not in _UNSAVED_FIELDS}


def _children(value: PyTree) -> dict[Hashable, PyTree] | None:
    """What a container or one of boundjax's dataclasses holds; `None` for anything else."""
    if type(value) is dict:
        return value
    if type(value) in (tuple, list, range):
        return dict(enumerate(value))
    if own_name(value):
        return {key: getattr(value, name) for key, name in _field_names(type(value)).items()}
    return None


def _skeleton(value: PyTree) -> tuple[object, ...]:
    """All of a pytree but its data."""
    leaves, structure = jax.tree.flatten(value)
    return structure, *(None if _is_data(leaf) else leaf for leaf in leaves)


def _same(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    try:
        return first == second
    except (TypeError, ValueError):  # Objects that hold arrays may have no plain answer.
        return False
