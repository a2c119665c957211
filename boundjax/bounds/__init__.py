"""Numbers in, number out: every theorem as a pure function, rounded away from the model."""

from boundjax.bounds._betting import betting_bound
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._complexities import covering_ball, vc_complexity
from boundjax.bounds._holdout import holdout_certificate
from boundjax.bounds._inversions import binomial_inverse, kl_inverse
from boundjax.bounds._pac_bayes import (
    gaussian_certificate,
    pac_bayes_certificate,
    tandem_certificate,
    vote_certificate,
)
from boundjax.bounds._rounding import round_up, upper_mean
from boundjax.bounds._status import Status
from boundjax.bounds._structural import rademacher_certificate
from boundjax.bounds._text import format_up

__all__ = [
    "Certificate",
    "Status",
    "betting_bound",
    "binomial_inverse",
    "covering_ball",
    "format_up",
    "gaussian_certificate",
    "holdout_certificate",
    "kl_inverse",
    "pac_bayes_certificate",
    "rademacher_certificate",
    "round_up",
    "tandem_certificate",
    "upper_mean",
    "vc_complexity",
    "vote_certificate",
]
