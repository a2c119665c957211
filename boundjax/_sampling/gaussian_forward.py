"""One row through a fresh draw of a Gaussian network, without drawing most of its weights.

If a matrix W ~ N(μ, σ²) is used only once, to multiply one vector v, then vW has independent
entries N(vμ, v²σ²), and those can be drawn in its place. Whether that is so is read from the jaxpr
of `apply`: each leaf stays undrawn until something else needs its values, and is then drawn whole.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var

from boundjax._contracts.outputs import Apply
from boundjax._numerics.pytrees import PyTree
from boundjax._numerics.rounding import root
from boundjax._numerics.settings import full_precision
from boundjax._sampling.gaussian import Gaussian, draw_leaf, weight_leaves
from boundjax._suprema.words import fenced, seed_of, threefry

# Where these keep the size and the precision, they only move weights about.
_REARRANGEMENTS = {"broadcast_in_dim", "convert_element_type", "reshape", "squeeze", "transpose"}


class _Undrawn(NamedTuple):
    """Independent normal weights on which nothing computed so far depends."""

    mean: jax.Array
    log_scale: jax.Array


_Value = jax.Array | _Undrawn


class _Noise:
    """Hands out each of a vector's standard normals once; with no vector it only counts them.

    One long vector compiles several times faster than a generator for each layer.
    """

    def __init__(self, normals: jax.Array | None = None) -> None:
        self.normals, self.used = normals, 0

    def take(self, like: jax.Array) -> jax.Array:
        start, self.used = self.used, self.used + like.size
        if self.normals is None:
            return jnp.zeros(like.shape)
        return self.normals[start : self.used].reshape(like.shape)

    def drawn(self, value: _Value) -> jax.Array:
        return draw_leaf(*value, self.take(value.mean)) if isinstance(value, _Undrawn) else value


def sampled_forward(
    apply: Apply, gaussian: Gaussian, row: PyTree
) -> Callable[[jax.Array, jax.Array], jax.Array]:
    """`forward(key, row)`, distributed as `apply(gaussian.sample(key), row[None])`."""
    leaves = weight_leaves(gaussian)
    means = jax.tree.unflatten(jax.tree.structure(gaussian.mean), [mean for mean, _ in leaves])
    with full_precision():
        program = jax.make_jaxpr(lambda *inputs: jnp.asarray(apply(*inputs)))(means, _batch(row))

    def run(noise: _Noise, row: PyTree) -> jax.Array:
        (outputs,) = _evaluate(
            program, [*map(_Undrawn._make, leaves), *jax.tree.leaves(_batch(row))], noise
        )
        return noise.drawn(outputs)

    rehearsal = _Noise()
    jax.eval_shape(lambda row: run(rehearsal, row), row)
    return lambda key, row: run(_Noise(standard_normals(key, count=rehearsal.used)), row)


@fenced
def standard_normals(key: jax.Array, *, count: int) -> jax.Array:
    """Like `jax.random.normal` in float32, but three times as fast on a CPU."""
    positions = jnp.arange(count, dtype=jnp.uint32)
    left, right = threefry(seed_of(key), jnp.zeros_like(positions), positions)
    # The odd integers within ±2²⁴ are exact in float32, and symmetric about 0.
    odd = ((left ^ right).view(jnp.int32) >> 7) | 1
    return (math.sqrt(2) * jax.lax.erf_inv(odd.astype(jnp.float32) / 2**24)).astype(float)


def _evaluate(program: ClosedJaxpr, arguments: Sequence[_Value], noise: _Noise) -> list[_Value]:
    jaxpr = program.jaxpr
    reads = [*(atom for equation in jaxpr.eqns for atom in equation.invars), *jaxpr.outvars]
    uses = collections.Counter(atom for atom in reads if isinstance(atom, Var))
    values = dict(zip(jaxpr.constvars, program.consts, strict=True))

    def read(atoms: Sequence[Var | Literal]) -> list[_Value]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    def write(variables: Sequence[Var], results: Sequence[_Value]) -> None:
        for variable, result in zip(variables, results, strict=True):
            values[variable] = noise.drawn(result) if uses[variable] > 1 else result

    write(jaxpr.invars, arguments)
    for equation in jaxpr.eqns:
        write(equation.outvars, _step(equation, read(equation.invars), noise))
    return read(jaxpr.outvars)


def _step(equation: JaxprEqn, operands: list[_Value], noise: _Noise) -> list[_Value]:
    name = equation.primitive.name
    undrawn = {side: each for side, each in enumerate(operands) if isinstance(each, _Undrawn)}
    if undrawn and name == "jit":
        return _evaluate(equation.params["jaxpr"], operands, noise)
    for side, weights in undrawn.items():
        if name in _REARRANGEMENTS and _only_rearranges(equation, weights):
            moved = (_bind(equation, [part.astype(weights.mean.dtype)])[0] for part in weights)
            return [_Undrawn(*moved)]
        if name == "dot_general" and _uses_each_weight_once(equation, side):
            vector = noise.drawn(operands[1 - side])
            return [_sampled_product(equation, side, weights, vector, noise)]
    return [*_bind(equation, [noise.drawn(operand) for operand in operands])]


def _only_rearranges(equation: JaxprEqn, weights: _Undrawn) -> bool:
    result = _type_of(equation.outvars[0])
    return result.size == weights.mean.size and _is_precise(result) and _is_precise(weights.mean)


def _uses_each_weight_once(equation: JaxprEqn, side: int) -> bool:
    """Whether the other operand is one vector: all its axes are summed over, or of length 1."""
    contracted, batched = equation.params["dimension_numbers"]
    weights, other = _type_of(equation.invars[side]), _type_of(equation.invars[1 - side])
    length = math.prod(other.shape[axis] for axis in contracted[1 - side])
    precise = _is_precise(weights) and _is_precise(_type_of(equation.outvars[0]))
    return precise and not batched[side] and other.size == length > 0


def _type_of(atom: Var | Literal) -> ShapedArray:
    return cast(ShapedArray, atom.aval)


def _is_precise(array: jax.Array | ShapedArray) -> bool:
    """Weights rounded to half precision are not normal, so they take no shortcut."""
    return array.dtype in (jnp.float32, jnp.float64)


def _sampled_product(
    equation: JaxprEqn, side: int, weights: _Undrawn, vector: jax.Array, noise: _Noise
) -> jax.Array:
    def in_order(matrix: jax.Array, vector: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (vector, matrix) if side else (matrix, vector)

    (centre,) = _bind(equation, in_order(weights.mean, vector))
    vector = jnp.asarray(vector, float)
    # Squares of small activations would underflow, and the noise vanish with them.
    largest = jax.lax.stop_gradient(jnp.abs(vector).max())
    squares = jnp.square(vector / jnp.where(largest > 0, largest, 1))
    variance = jax.lax.dot_general(
        *in_order(jnp.exp(2 * weights.log_scale.astype(float)), squares),
        equation.params["dimension_numbers"],
        precision="highest",
    )
    return (centre + largest * root(variance) * noise.take(centre)).astype(centre.dtype)


def _bind(equation: JaxprEqn, operands: Sequence[jax.Array]) -> list[jax.Array]:
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _batch(row: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[None], row)
