"""What a class can do is read from its methods, and `check_class` tries each of them."""

import jax
import jax.numpy as jnp
import pytest
from problems import two_labels, values
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj
from boundjax._api.checking import check_class
from boundjax._contracts.complexity import Capacity
from boundjax._contracts.particles import Particles
from boundjax._numerics.pytrees import pytree, static
from boundjax.losses import ZeroOne

X, Y = two_labels()


@pytree
class Threshold:
    def default_loss(self):
        return ZeroOne()

    def fit(self, data, *, loss, key):
        return data[0][:, 0].mean(where=data[1] == 1) + jax.random.normal(key)

    def apply(self, params, x):
        return x[:, 0] - params

    def particles(self, data, *, loss, key, request):
        return Particles(jnp.arange(20.0), jnp.full(20, -3.0), fixed=True)


@pytree
class WithFields(Threshold):
    shape: tuple = static(default=(3,))
    reserve: float = 0.5
    capacity: object = static(default=abs)
    centred: bool = static(default=True)
    raw_rows: bool = static(default=True)


def test_a_field_is_never_taken_for_a_method():
    for method in (bj.Holdout(), bj.Gibbs()):
        plain, fielded = (bj.select([c()], (X, Y), method=method) for c in (Threshold, WithFields))
        assert (
            plain.bound == fielded.bound
            and plain.certificate.theorem == fielded.certificate.theorem
        )
    with pytest.raises(ValueError, match="SRM cannot use"):
        bj.select([WithFields()], (X, Y), method=bj.SRM(inequality="sharp"))


def line(params, x):
    return x @ params


BUILT_IN = [
    bj.Stumps(),
    bj.Intervals(1),
    bj.Histogram(2),
    bj.Partition(lambda x: x[:, 0] > 9, 2),
    bj.Pruning(2, depth=2),
    bj.Finite(lambda cut, x: x[:, 0] - cut, [5.0, 9.0]),
    bj.Linear(1.0, steps=2),
    bj.Logistic(1.0, standardize=True, sampler="gaussian"),
    bj.Ridge(1.0),
    bj.Kernel(9.0, 1.0, centres=4, steps=2),
    bj.KernelRidge(9.0, 1.0),
    bj.MLP((2,), steps=2, prior_scales=(1.0,)),
    bj.Parametric(
        lambda key, x: jnp.ones(3), line, steps=2, sampler="gaussian", prior_scales=(1.0,)
    ),
    bj.Centred(bj.Linear(1.0, steps=2), steps=1, scales=(0.1,)),
    bj.Tree(3, depth=2),
    bj.Mapped(jnp.square, bj.Intervals(1)),
    bj.Tuned(bj.Logistic(1.0), steps=2),
    bj.Stack([bj.Stumps(), DecisionTreeClassifier(max_depth=1)], 2),
    bj.Learner(DecisionTreeClassifier(max_depth=1), vc_dimension=4),
]


def test_no_built_in_class_is_left_out():
    classes = {value for name in bj.__all__ if hasattr(value := getattr(bj, name), "fit")}
    assert classes | {bj.Finite} == set(map(type, BUILT_IN))


@pytest.mark.parametrize("member", BUILT_IN, ids=lambda member: type(member).__name__)
@pytest.mark.usefixtures("brief_search")
def test_every_built_in_class_passes(member):
    regresses = isinstance(member, bj.Ridge)
    passed = check_class(
        member, values() if regresses else (X, Y), loss=None if regresses else ZeroOne()
    )
    assert {"fit and apply", "Holdout"} <= set(passed)


FAULTS = {
    "declarations.*no shape": {"reserve": lambda self: 0.1},
    "shape.*completed class": {"shape": lambda self, data, loss, key: None},
    "fit and apply.*another batch": {"apply": lambda self, p, x: x[:, 0] - x[:, 0].mean()},
    "fit and apply.*NaN": {"fit": lambda self, data, loss, key: jnp.nan},
    "jit.*Concretization": {
        "fit": lambda self, data, loss, key: jnp.float32(float(data[0].mean()))
    },
    "capacity.*its own models reach": {
        "fit": lambda self, data, loss, key: jnp.sum(data[1] * jnp.arange(len(data[1]))) % 20.0,
        "capacity": lambda self, params, data, loss: Capacity(1e-6, loss),
    },
    "Gibbs.*sum to 20": {
        "particles": lambda self, *_, **__: Particles(jnp.arange(20.0), jnp.zeros(20), fixed=True)
    },
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_class_fails_with_the_cause(cause):
    faulty = pytree(type("Faulty", (Threshold,), FAULTS[cause]))
    with pytest.raises(ValueError, match=f"Faulty fails the check of {cause}"):
        check_class(faulty(), (X, Y))
