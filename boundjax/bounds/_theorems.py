"""The theorems that a certificate can name, and how each is computed again from its inputs.

To add one, give it a row in `THEOREMS`. Its constructor is called as
`constructor(empirical, n=..., delta=..., low=..., high=..., **inputs)`.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from boundjax.bounds._certificate import Certificate
from boundjax.bounds._holdout import from_summary
from boundjax.bounds._pac_bayes import (
    VOTE_PREFIX,
    gaussian_certificate,
    pac_bayes_certificate,
    tandem_certificate,
    vote_certificate,
)
from boundjax.bounds._particles import particle_certificate
from boundjax.bounds._structural import rademacher_certificate

THEOREMS: dict[str, tuple[str, Callable[..., Certificate]]] = {
    "V1": ("Hoeffding's inequality", partial(from_summary, inequality="hoeffding")),
    "V3 kl": ("the Chernoff bound", partial(from_summary, inequality="kl")),
    "V3 binomial": ("the exact binomial tail", partial(from_summary, inequality="binomial")),
    "V3 betting": ("a mixture of constant bets", partial(from_summary, inequality="betting")),
    "R4": ("the textbook Rademacher bound", partial(rademacher_certificate, inequality="textbook")),
    "R5": ("the sharp Rademacher bound", rademacher_certificate),
    "G2": ("PAC-Bayes-kl", pac_bayes_certificate),
    "G3": ("PAC-Bayes-kl for weighted particles", partial(pac_bayes_certificate, theorem="G3")),
    "G4": ("PAC-Bayes-kl with a sampled empirical risk", gaussian_certificate),
    "G6 binomial": (
        "the binomial tail of one weighted particle",
        partial(particle_certificate, inequality="binomial"),
    ),
    "G6 betting": (
        "bets against one weighted particle",
        partial(particle_certificate, inequality="betting"),
    ),
    "G5 tandem": (
        "a majority vote, by the errors that two voters share",
        lambda loss, low, high, **inputs: tandem_certificate(loss, **inputs),
    ),
}


def title(theorem: str) -> str:
    """The theorem's name in words."""
    if theorem.startswith(VOTE_PREFIX):
        return f"a majority vote, at twice {title(theorem.removeprefix(VOTE_PREFIX))}"
    return THEOREMS[theorem][0] if theorem in THEOREMS else "unknown to this version of boundjax"


@jax.jit
def recompute(certificate: Certificate) -> jax.Array:
    """The bound of a certificate, or of a batch of them, without reading the stored one."""
    if jnp.ndim(certificate.empirical):
        return jax.vmap(recompute)(certificate)
    theorem = certificate.theorem.removeprefix(VOTE_PREFIX)
    if theorem not in THEOREMS:
        raise ValueError(f"The certificate's theorem {theorem!r} is unknown. Upgrade boundjax.")
    again = THEOREMS[theorem][1](
        certificate.empirical,
        n=certificate.n,
        delta=certificate.delta,
        low=certificate.low,
        high=certificate.high,
        **certificate.inputs,
    )
    if theorem != certificate.theorem:
        again = vote_certificate(again)
    return again.voided(certificate.status).bound
