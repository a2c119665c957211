"""A selection in plain Python values, for its table and its plot."""

import dataclasses

import numpy as np

from boundjax._numerics.messages import printable
from boundjax._results.record import Record
from boundjax._results.table import Row, Summary
from boundjax.bounds import claim_of, mirrored, theorem_name
from boundjax.losses import risk_name


def summarised(result: Record) -> Summary:
    failures = result.failures
    columns = (
        np.asarray(c).tolist()
        for c in (result.weights, result.certificates.empirical, result.certificates.bound)
    )
    shares = [None] * len(result.names)
    if result.posterior is not None:
        shares = np.asarray(result.posterior.class_weights).tolist()
    rows = tuple(
        Row(name, q, empirical, bound, failures.get(name), share)
        for name, q, empirical, bound, share in zip(result.names, *columns, shares, strict=True)
    )
    terms = {name: np.asarray(term).tolist() for name, term in result.certificates.terms.items()}
    if "bits" in result.certificates.inputs:
        bits = np.asarray(result.certificates.inputs["bits"]).tolist()
        rows = tuple(
            dataclasses.replace(row, bits=each) for row, each in zip(rows, bits, strict=True)
        )
    certificate, claim = result.certificate, claim_of(result.certificate)
    if result.cv_risks is not None:
        estimates = zip(rows, np.asarray(result.cv_risks).tolist(), strict=True)
        rows = tuple(dataclasses.replace(row, cv_risk=each) for row, each in estimates)
    if result.criterion is not None:
        criteria = zip(rows, np.asarray(result.criterion).tolist(), strict=True)
        rows = tuple(dataclasses.replace(row, criterion=each) for row, each in criteria)
    if claim.is_score:
        scores = zip(rows, *_scores(result), strict=True)
        rows = tuple(dataclasses.replace(row, scores=tuple(own)) for row, *own in scores)
    count = f"{int(certificate.n):,} certifying {claim.unit}"
    if claim.subject is not None and result.certifying_rows is not None:
        # A measure such as precision counts only some rows, and others for each class.
        count = f"{len(result.certifying_rows):,} certifying rows"
    heading = f"{printable(result.method)} on {count}, by {theorem_name(certificate.theorem)}"
    risk = claim.subject or risk_name(result.loss)
    return Summary(
        heading,
        rows,
        int(result.index),
        certificate.sentence(risk),
        f"shortfall in {risk}" if claim.is_score else risk,
        terms,
        result.notes,
        result._rule,
    )


def _scores(result: Record) -> list[list[float]]:
    """For a score: each class's cross-validated and empirical values, and its lower bound."""
    each = result.certificates
    risks = (np.nan if result.cv_risks is None else result.cv_risks), each.empirical
    scores = [mirrored(*map(np.asarray, (risk, each.low, each.high))) for risk in risks]
    return [np.asarray(column).tolist() for column in (*scores, each.score_bound)]
