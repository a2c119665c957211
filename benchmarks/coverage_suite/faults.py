"""Mistakes that void a theorem, each as the bound that it would make of a sound certificate."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

import boundjax as bj


class Fault(NamedTuple):
    name: str
    bound: Callable[[bj.Certificate], jax.Array]


def without_term(name: str, term: str) -> Fault:
    """The bound is the empirical risk and the certificate's other terms."""

    def bound(certificate):
        terms = dict(certificate.terms)
        del terms[term]
        return certificate.empirical + sum(terms.values())

    return Fault(name, bound)


def with_inputs(name: str, **changes: Callable[[jax.Array], jax.Array]) -> Fault:
    """The theorem is applied again, after a change to those of these inputs that it takes."""

    def bound(certificate):
        given = certificate.inputs
        changed = {key: change(given[key]) for key, change in changes.items() if key in given}
        return dataclasses.replace(certificate, inputs=given | changed).recompute()

    return Fault(name, bound)


def reserved_rows_counted(times: int) -> Fault:
    """There seem to be so many times the rows, and the model has memorised the further ones."""

    def bound(certificate):
        n, empirical = certificate.n * times, certificate.empirical / times
        return dataclasses.replace(certificate, n=n, empirical=empirical).recompute()

    return Fault("reserved rows counted", bound)


NO_UNION = with_inputs("δ not split", q=jnp.ones_like)
NO_KL = with_inputs("KL dropped", kl=jnp.zeros_like, cost=jnp.zeros_like)
NO_FACTOR_TWO = with_inputs("factor 2 dropped", complexity=lambda complexity: complexity / 2)
OFF_BY_ONE = with_inputs("one error too few", errors=lambda errors: jnp.maximum(errors - 1, 0))
NO_COMPLEXITY = without_term("complexity dropped", "complexity")
NO_CONFIDENCE = without_term("confidence term dropped", "confidence")
NO_VOTE_FACTOR = without_term("the vote's factor dropped", "vote")
# The crudest fault, for classes that cannot overfit by as much as either term alone.
NO_PENALTY = Fault("whole penalty dropped", lambda certificate: certificate.empirical)
