"""The theorems behind boundjax's certificates, as pure functions of numbers.

Use them to certify a model whose losses you computed yourself, or to plan how much data you need.
They work under `jit`, `vmap` and `grad`, and round so that a bound is never too low.

A model's *true risk* is its expected loss on a new row. A *certificate* bounds it from the data. An
*oracle inequality* compares a selection rule with one that knows the best class; it takes true
risks, so it serves for planning. A class's *prior weight* q is its share of the failure probability
δ. The weights are fixed before the data is seen, and sum to at most 1.

An invalid value never raises an error. A `*_certificate` function then returns the trivial bound
with a `Status`, an inversion returns 1, and any other function returns infinity or a trivial bound.
Labels such as V1 and R5 refer to docs/theory.md.
"""

from boundjax._numerics.exports import publish
from boundjax._numerics.rounding import round_up, upper_mean
from boundjax._numerics.status import Status
from boundjax.bounds._amendments import CLIPPED_TO as CLIPPED_TO
from boundjax.bounds._betting import betting_bound
from boundjax.bounds._betting import histogram as histogram
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._certificate import allowing_for_clipping as allowing_for_clipping
from boundjax.bounds._certificate import claim_of as claim_of
from boundjax.bounds._certificate import penalty_alone as penalty_alone
from boundjax.bounds._certificate import rank_by_bound as rank_by_bound
from boundjax.bounds._certificate import restated as restated
from boundjax.bounds._certificate import under_both_readings as under_both_readings
from boundjax.bounds._claim import Claim as Claim
from boundjax.bounds._claim import mirrored as mirrored
from boundjax.bounds._class_certificates import counting_certificate as counting_certificate
from boundjax.bounds._class_certificates import description_certificate as description_certificate
from boundjax.bounds._class_certificates import rademacher_certificate
from boundjax.bounds._complexities import (
    ball_complexity,
    contraction,
    covering_ball,
    layer_peeling_complexity,
    sampled_ball_complexity,
    textbook_vc_complexity,
    vc_complexity,
    vector_contraction,
)
from boundjax.bounds._counting import GHOSTS as GHOSTS
from boundjax.bounds._differences import POWERS as POWERS
from boundjax.bounds._groups import MOST_IN_A_GROUP as MOST_IN_A_GROUP
from boundjax.bounds._groups import by_group as by_group
from boundjax.bounds._groups import group_losses as group_losses
from boundjax.bounds._groups import group_means as group_means
from boundjax.bounds._holdout_certificates import holdout_certificate
from boundjax.bounds._holdout_certificates import holdout_of_first as holdout_of_first
from boundjax.bounds._holdout_certificates import local_certificate as local_certificate
from boundjax.bounds._holdout_certificates import measure_certificate as measure_certificate
from boundjax.bounds._holdout_certificates import progressive_certificate as progressive_certificate
from boundjax.bounds._holdout_certificates import quantile_certificate as quantile_certificate
from boundjax.bounds._holdout_certificates import transfer_certificate as transfer_certificate
from boundjax.bounds._holdout_certificates import (
    uneven_progressive_certificate as uneven_progressive_certificate,
)
from boundjax.bounds._inversions import binomial_inverse, kl_inverse
from boundjax.bounds._objective import pac_bayes_objective as pac_bayes_objective
from boundjax.bounds._planning import (
    draws_for_error,
    rows_for_gap,
    rows_for_kl_gap,
    rows_for_rademacher_gap,
)
from boundjax.bounds._posterior_certificates import average_certificate as average_certificate
from boundjax.bounds._posterior_certificates import (
    gaussian_certificate,
    pac_bayes_certificate,
    particle_certificate,
    tandem_certificate,
    vote_certificate,
)
from boundjax.bounds._posteriors import (
    pac_bayes_bound,
    particle_bound,
    sampled_risk_bound,
    tandem_bound,
    vote_bound,
)
from boundjax.bounds._posteriors import pac_bayes_limit as pac_bayes_limit
from boundjax.bounds._posteriors import particle_moments as particle_moments
from boundjax.bounds._progressive import weigh_bets as weigh_bets
from boundjax.bounds._rademacher import (
    expected_rademacher_bound,
    expected_rademacher_oracle,
    expected_rademacher_penalty,
    one_class_bound,
    rademacher_bound,
    rademacher_deviation,
    textbook_rademacher_bound,
    textbook_rademacher_oracle,
    textbook_rademacher_penalty,
)
from boundjax.bounds._ratios import pair_histogram as pair_histogram
from boundjax.bounds._registration import register_theorem as register_theorem
from boundjax.bounds._regret import Verdict as Verdict
from boundjax.bounds._regret import pair_limits as pair_limits
from boundjax.bounds._regret import pair_nats as pair_nats
from boundjax.bounds._regret import racing_limits as racing_limits
from boundjax.bounds._regret import verdict as verdict
from boundjax.bounds._regret import widest_difference as widest_difference
from boundjax.bounds._running import empty_tally as empty_tally
from boundjax.bounds._running import forward_certificate as forward_certificate
from boundjax.bounds._running import running_certificate as running_certificate
from boundjax.bounds._running import tallied as tallied
from boundjax.bounds._setting import Setting as Setting
from boundjax.bounds._tails import summarise_losses as summarise_losses
from boundjax.bounds._text import format_confidence as format_confidence
from boundjax.bounds._text import format_down as format_down
from boundjax.bounds._text import format_up
from boundjax.bounds._theorems import MEAN_RISK as MEAN_RISK
from boundjax.bounds._theorems import Theorem as Theorem
from boundjax.bounds._theorems import theorem_name as theorem_name
from boundjax.bounds._training import training_bound, training_oracle, training_penalty
from boundjax.bounds._validation import (
    erm_oracle,
    kl_bound,
    validation_bound,
    validation_erm_oracle,
    validation_oracle,
    validation_penalty,
)

# The names imported `as` themselves are for the rest of boundjax. Only these are public.
__all__ = [
    "Certificate",
    "Status",
    "ball_complexity",
    "betting_bound",
    "binomial_inverse",
    "contraction",
    "covering_ball",
    "draws_for_error",
    "erm_oracle",
    "expected_rademacher_bound",
    "expected_rademacher_oracle",
    "expected_rademacher_penalty",
    "format_up",
    "gaussian_certificate",
    "holdout_certificate",
    "kl_bound",
    "kl_inverse",
    "layer_peeling_complexity",
    "one_class_bound",
    "pac_bayes_bound",
    "pac_bayes_certificate",
    "particle_bound",
    "particle_certificate",
    "rademacher_bound",
    "rademacher_certificate",
    "rademacher_deviation",
    "round_up",
    "rows_for_gap",
    "rows_for_kl_gap",
    "rows_for_rademacher_gap",
    "sampled_ball_complexity",
    "sampled_risk_bound",
    "tandem_bound",
    "tandem_certificate",
    "textbook_rademacher_bound",
    "textbook_rademacher_oracle",
    "textbook_rademacher_penalty",
    "textbook_vc_complexity",
    "training_bound",
    "training_oracle",
    "training_penalty",
    "upper_mean",
    "validation_bound",
    "validation_erm_oracle",
    "validation_oracle",
    "validation_penalty",
    "vc_complexity",
    "vector_contraction",
    "vote_bound",
    "vote_certificate",
]

publish(__name__)
