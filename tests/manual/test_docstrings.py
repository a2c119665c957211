"""Every public function and class is explained, with an example that runs."""

import dataclasses
import doctest
import inspect
import re

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest

import boundjax as bj

SUBMODULES = "bounds losses measures priors families plots extend sklearn"
MODULES = (bj, *(getattr(bj, name) for name in SUBMODULES.split()))
PUBLIC = {
    f"{value.__module__}.{name}": value
    for module in MODULES
    for name in module.__all__
    if (inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value))
}
BY_SHORT_NAME = {name.rpartition(".")[2]: value for name, value in PUBLIC.items()}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]

# Users only receive these. Like protocols and abstract bases, they need no example.
RECORDS = {"Observations", "Outcome", "Problem", "Request", "Runs", "Task"}

every_public_name = pytest.mark.parametrize("name", PUBLIC)


def own_docstring(value):
    """The docstring, unless it is inherited or is the signature that `dataclass` fills in."""
    written = vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
    text = inspect.cleandoc(written or "")
    return "" if text.startswith(f"{value.__name__}(") else text


def is_interface(value):
    return getattr(value, "_is_protocol", False) or inspect.isabstract(value)


def parameters(value):
    """The names that a caller can pass, apart from those that the library fills in."""
    if inspect.isclass(value):
        if is_interface(value) or not inspect.isfunction(value.__init__):
            return set()
        if not value.__init__.__module__.startswith("boundjax") and not fields(value):
            return set()
    exempt = {field.name for field in fields(value) if not field.repr}
    if inspect.isclass(value) and issubclass(value, bj.losses.Loss):
        exempt.add("labels")
    return {name for name in inspect.signature(value).parameters if name[0] != "_"} - exempt


def fields(value):
    return dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()


def described(value):
    """The names with an entry under Args or Attributes, here or in a docstring that this cites.

    A citation reads like "the arguments are those of `select`".
    """
    text = own_docstring(value)
    sections = "".join(re.findall(r"^(?:Args|Attributes):\n((?: +.*\n?)+)", text, re.MULTILINE))
    entries = re.findall(r"^ {4}([*\w, ]+): +\S", sections, re.MULTILINE)
    names = {name for entry in entries for name in re.findall(r"\w+", entry)}
    for cited in re.findall(r"\barguments\b[^.`]*\b(?:of|as|for)\s+`(?:[\w.]+\.)?(\w+)`", text):
        if BY_SHORT_NAME.get(cited, value) is not value:
            names |= described(BY_SHORT_NAME[cited])
    return names


def failed_examples(text, name):
    matplotlib.use("agg")
    names = {"bj": bj, "jax": jax, "jnp": jnp, "np": np}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    return doctest.DocTestRunner(verbose=False).run(examples).failed


@every_public_name
def test_it_has_a_docstring_of_its_own(name):
    assert own_docstring(PUBLIC[name])


@every_public_name
def test_every_parameter_is_described(name):
    assert not parameters(PUBLIC[name]) - described(PUBLIC[name])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_says_what_it_returns(name):
    function = PUBLIC[name]
    returns_nothing = inspect.signature(function).return_annotation in (None, "None")
    assert returns_nothing or re.search(r"^Returns:\n +\S", own_docstring(function), re.MULTILINE)


@every_public_name
def test_there_is_an_example(name):
    value = PUBLIC[name]
    exempt = is_interface(value) or value.__name__ in RECORDS
    assert exempt or doctest.DocTestParser().get_examples(own_docstring(value))


@every_public_name
def test_the_examples_run(name):
    value = PUBLIC[name]
    assert not failed_examples(own_docstring(value), name)
    for attribute, member in vars(value).items() if inspect.isclass(value) else ():
        if inspect.isroutine(member) or isinstance(member, property):
            assert not failed_examples(member.__doc__ or "", f"{name}.{attribute}")


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_has_a_docstring_whose_examples_run(module):
    assert module.__doc__
    assert not failed_examples(module.__doc__, module.__name__)


def test_the_checks_notice_what_is_missing():
    @dataclasses.dataclass
    class Bare:
        size: int

    def scale(x, factor):
        """Multiply by `factor`.

        Args:
            x: A number.
        """

    assert not own_docstring(Bare)
    assert not own_docstring(type("Heir", (bj.Family,), {}))
    assert parameters(Bare) == {"size"}
    assert parameters(scale) - described(scale) == {"factor"}
    assert failed_examples(">>> 1 + 1\n3", "wrong output")
    assert failed_examples(">>> select", "a name without its module")
