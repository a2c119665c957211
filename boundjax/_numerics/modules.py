"""The training and evaluation modes of Flax NNX and Equinox modules, without importing either."""

import copy

import jax

from boundjax._numerics.pytrees import PyTree


def in_mode(model: PyTree, mode: str) -> PyTree:
    """A copy of a model, with every module that it holds switched to `"train"` or `"eval"`.

    Equinox needs a key or a state to train, which only the user can pass, so it is never switched
    to training.
    """

    def switch(node: PyTree) -> bool:
        if _has_modes(node):
            getattr(node, mode)()
        elif mode == "eval" and _is_a(node, "equinox", "Module") and "inference" in vars(node):
            object.__setattr__(node, "inference", True)
        return _has_modes(node)

    model = jax.tree.map(lambda leaf: copy.deepcopy(leaf) if _has_modes(leaf) else leaf, model)
    jax.tree.leaves(model, is_leaf=switch)
    return model


def is_random_state(node: object) -> bool:
    """Whether this is the key or the counter of one of NNX's random streams, such as dropout's."""
    return _is_a(node, "flax", "RngState")


def _has_modes(node: object) -> bool:
    return all(callable(getattr(type(node), mode, None)) for mode in ("train", "eval"))


def _is_a(node: object, package: str, name: str) -> bool:
    return any(
        kind.__name__ == name and kind.__module__.startswith(package) for kind in type(node).__mro__
    )
