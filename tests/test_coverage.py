"""The quick part of the coverage suite, and the proof that it can fail."""

import jax
import numpy as np
import pytest

import boundjax as bj
from benchmarks.coverage_suite import all_cells, loss_cells, selection_cells
from benchmarks.coverage_suite.trials import run
from boundjax._api import certify as external
from boundjax._data import problem
from boundjax._methods import srm


@pytest.mark.parametrize("cell", all_cells(), ids=lambda cell: cell.name)
def test_misses_are_as_rare_as_delta_allows(cell):
    tally = run(cell, 100 if cell.traceable else 20)
    assert not tally.refuted, tally


@pytest.fixture
def sabotage(monkeypatch):
    def patch(module, name, faulty):
        monkeypatch.setattr(module, name, faulty)
        jax.clear_caches()

    yield patch
    jax.clear_caches()


def test_a_dropped_union_term_is_caught(sabotage):
    sabotage(external, "resolve_weights", lambda prior, names: (np.ones(len(names)), True))
    assert run(loss_cells.EQUAL_CANDIDATES, 50).refuted


def test_a_dropped_factor_two_is_caught(sabotage):
    def halved(empirical, complexity, **rest):
        return bj.bounds.rademacher_certificate(empirical, complexity / 2, **rest)

    sabotage(srm, "rademacher_certificate", halved)
    assert run(selection_cells.MANY_LABELS, 50).refuted


def test_counting_reserved_rows_is_caught(sabotage):
    honest = problem.random_split

    def counting_all(rows, share, key):
        return honest(rows, share, key)[0], np.arange(rows)

    sabotage(problem, "random_split", counting_all)
    assert run(selection_cells.MEMORISED, 50).refuted
