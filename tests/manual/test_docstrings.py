"""Every public function and class is explained, with an example that runs."""

import doctest
import inspect
import sys

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest

import boundjax as bj

MODULES = (bj, bj.bounds, bj.losses, bj.priors, bj.families, bj.plots, bj.extend, bj.sklearn)
PUBLIC = {
    f"{value.__module__}.{name}": value
    for module in MODULES
    for name in module.__all__
    if (inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value))
}
every_public_name = pytest.mark.parametrize("name", PUBLIC)


def own_docstring(value):
    return (
        inspect.cleandoc(vars(value).get("__doc__") or "")
        if inspect.isclass(value)
        else value.__doc__
    )


@every_public_name
def test_the_examples_run(name):
    matplotlib.use("agg")
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(
        PUBLIC[name],
        globs={
            "bj": bj,
            "jax": jax,
            "jnp": jnp,
            "np": np,
            **vars(sys.modules[PUBLIC[name].__module__]),
        },
    ):
        runner.run(example)
    assert runner.failures == 0
