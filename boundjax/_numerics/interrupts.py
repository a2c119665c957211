"""Stopping a compiled loop on Ctrl-C, which JAX by itself would run to its end."""

import contextlib
import contextvars
import time
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.packing import is_key
from boundjax._numerics.pytrees import PyTree, T, is_traced

_SIGNAL: contextvars.ContextVar[jax.Array | None] = contextvars.ContextVar("signal", default=None)
_ALIGNMENT = 64


class StopSignal:
    """An array that Python can set while compiled code is reading it.

    On a CPU, JAX shares the memory of an aligned NumPy array. Other devices get a copy that is
    never set, so their loops finish in the background.
    """

    def __init__(self) -> None:
        room = np.zeros(2 * _ALIGNMENT, bool)
        self._memory = room[-room.ctypes.data % _ALIGNMENT :][:2]
        self.array = jax.device_put(self._memory, may_alias=True)

    def set(self) -> None:
        """Make the loops skip their remaining steps. Their results must then be thrown away."""
        self._memory[:] = True


@contextlib.contextmanager
def stopping_on(signal: jax.Array | None) -> Iterator[None]:
    """Make the loops that are traced in this block watch the array of a `StopSignal`."""
    token = _SIGNAL.set(signal)
    try:
        yield
    finally:
        _SIGNAL.reset(token)


def should_stop(step: jax.Array) -> jax.Array:
    """Whether the signal is set. Indexing by the step keeps XLA from reading it only once."""
    signal = _SIGNAL.get()
    return jnp.bool_(False) if signal is None else signal[step & 1]


def repeat(advance: Callable[[T, jax.Array], T], state: T, inputs: jax.Array) -> T:
    """Call `state = advance(state, item)` for each item of `inputs`, in a loop that can stop."""

    def step(state: T, numbered: tuple[jax.Array, jax.Array]) -> tuple[T, None]:
        count, item = numbered
        if _SIGNAL.get() is None:
            return advance(state, item), None
        return jax.lax.cond(should_stop(count), lambda state, _: state, advance, state, item), None

    return jax.lax.scan(step, state, (jnp.arange(len(inputs)), inputs))[0]


def wait_for(tree: PyTree) -> None:
    """`jax.block_until_ready`, but Ctrl-C can interrupt it."""
    pause = 1e-5
    while not is_ready(tree):
        time.sleep(pause)
        pause = min(1.2 * pause, 0.02)
    jax.block_until_ready(tree)


def is_ready(tree: PyTree) -> bool:
    """Whether every array has been computed, or is traced and so has nothing to wait for."""
    leaves = jax.tree.leaves(tree)
    return is_traced(leaves) or all(leaf.is_ready() for leaf in leaves if _can_wait(leaf))


def _can_wait(leaf: PyTree) -> bool:
    return isinstance(leaf, jax.Array) and not is_key(leaf)
