"""The quick part of the coverage suite, and the proof that it can fail."""

import jax
import numpy as np
import pytest

import boundjax as bj
from benchmarks.coverage_suite import all_cells, loss_cells, selection_cells
from benchmarks.coverage_suite.trials import Cell, run
from boundjax._api import certify as external
from boundjax._data import reading
from boundjax._methods import srm


@pytest.mark.parametrize("cell", all_cells(), ids=lambda cell: cell.name)
@pytest.mark.usefixtures("brief_search")
def test_the_library_passes_and_its_fault_does_not(cell):
    sound, unsound = run(cell, cell.least_trials)
    assert not sound.refuted, sound
    assert unsound.refuted, f"The cell is too weak to catch its fault ({cell.fault}): {unsound}"


def test_a_nan_is_a_miss_but_never_a_caught_fault():
    def trial(key):
        return (np.nan, 0.5), (np.nan, 0.5)

    sound, unsound = run(Cell("no bound", "no bound either", trial, traceable=False), 50)
    assert (sound.misses, unsound.misses) == (50, 0)


@pytest.fixture
def sabotage(monkeypatch):
    """Put a fault in the library itself, where a cell only derives one from its certificates."""

    def patch(module, name, faulty):
        monkeypatch.setattr(module, name, faulty)
        jax.clear_caches()

    yield patch
    jax.clear_caches()


def test_a_dropped_union_term_is_caught(sabotage):
    sabotage(external, "resolve_weights", lambda prior, names: (np.ones(len(names)), True))
    assert run(loss_cells.EQUAL_CANDIDATES, 50).sound.refuted


def test_a_dropped_factor_two_is_caught(sabotage):
    def halved(empirical, complexity, **rest):
        return bj.bounds.rademacher_certificate(empirical, complexity / 2, **rest)

    sabotage(srm, "rademacher_certificate", halved)
    assert run(selection_cells.MANY_LABELS, 50).sound.refuted


def test_counting_reserved_rows_is_caught(sabotage):
    honest = reading.random_split

    def counting_all(rows, share, key, groups):
        return honest(rows, share, key)[0], np.arange(rows)

    sabotage(reading, "random_split", counting_all)
    assert run(selection_cells.MEMORISED, 50).sound.refuted
