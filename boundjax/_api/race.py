"""Finding the best candidate with as few scores as possible."""

from collections.abc import Callable, Iterable, Mapping, Sized
from typing import TypeVar, cast

import jax
import numpy as np

from boundjax._api.assembly import Interrupted
from boundjax._contracts.family import checked_names, resolve_weights
from boundjax._data.arrays import MAX_ROWS
from boundjax._methods.racing import Race, Rules
from boundjax._numerics.keys import library_key
from boundjax._numerics.messages import error_text, printable, progress_bar
from boundjax._numerics.pytrees import RawInput, under_jit
from boundjax._numerics.requirements import (
    enforce,
    one_of,
    ordered,
    positive,
    probability,
    safe_width,
    whole,
)
from boundjax._numerics.settings import float_dtype, refuse_tpu
from boundjax._results.comparison import Comparison, refuse_too_many

Candidate = TypeVar("Candidate")

_KEPT = (
    "The race's scores so far are kept in this exception's `result` (in an interactive session, "
    "`sys.last_value.result`). Pass it as `resume` to go on."
)


def race(
    score: Callable[[Candidate, np.ndarray], RawInput],
    candidates: Iterable[Candidate] | Mapping[RawInput, Candidate],
    rows: int,
    *,
    regret: float = 0.0,
    delta: float = 0.05,
    key: jax.Array | None = None,
    low: float = 0.0,
    high: float = 1.0,
    prior: RawInput = None,
    names: Iterable[str] | None = None,
    higher_is_better: bool = False,
    batch_size: int = 32,
    resume: Comparison | None = None,
    progress: bool = True,
) -> Comparison:
    """Find the best candidate when scores are costly, by dropping each one once it is beaten.

    The rows are taken in a random order, a batch at a time. No score is asked for twice, and the
    result is valid wherever the race stops. No candidate may depend on the rows.

    Args:
        score: `score(candidate, indices)` returns the candidate's loss on each of these rows.
            `indices` is a sorted NumPy array of integers below `rows`.
        candidates: A list of anything that `score` takes, or a dict of them by name.
        rows: How many rows there are.
        regret: Stop once the winner is certified to be within this of the best. With 0, the race
            goes on until one candidate is left or the rows run out.
        delta: The probability that any part of the result is wrong.
        key: A JAX key for the order of the rows; `None` means a fixed one.
        low: The least value that the loss can take, on any row.
        high: The greatest value that the loss can take.
        prior: The weights q, as for `compare`.
        names: The candidates' names. By default a dict's keys, the candidates themselves if they
            are text or numbers, or `"candidate 0"`, `"candidate 1"`, ….
        higher_is_better: Whether `score` returns scores, such as accuracies, and not losses.
        batch_size: The most rows in one call of `score`. The race is judged after each batch,
            which costs nothing from `delta`.
        resume: The result of an earlier race, to go on from it in its own order of the rows. Only
            `regret` and `batch_size` may differ, and `rows` may grow. `score` must measure the same
            thing, and the earlier rows must keep their indices.
        progress: Whether a long race shows a progress bar on a terminal.

    Returns:
        A `Comparison`. Its `scores_used` counts the scores, and `stopped` says why it ended.

    Raises:
        Interrupted: On Ctrl-C. Its `result` is the valid `Comparison` so far. An exception in
            `score`, or the error for a bad return value, has such a `result` too.

    >>> chance = np.random.default_rng(0).uniform(size=5000)
    >>> result = bj.race(lambda risk, rows: chance[rows] < risk, [0.4, 0.1, 0.3], 5000)
    >>> result.name, result.stopped, result.scores_used < 500
    ('0.1', 'regret', True)
    """
    if under_jit():
        raise TypeError("race decides what to score as it goes, so it cannot run under jit.")
    if not callable(score):
        raise TypeError(
            f"score must be a function of a candidate and row indices, not {type(score).__name__}. "
            "If you already have every loss, use bj.compare."
        )
    if isinstance(rows, Sized):
        raise TypeError("rows must be the number of rows, not the rows themselves. Pass len(rows).")
    refuse_tpu()
    enforce(
        [
            whole("rows", rows, most=MAX_ROWS),
            positive("regret", regret, or_zero=True),
            probability("delta", delta, 0.05),
            ordered(low, high),
            safe_width(low, high),
            one_of("higher_is_better", higher_is_better, (False, True)),
            whole("batch_size", batch_size),
        ]
    )
    members, names = _named(candidates, names)
    weights = np.asarray(resolve_weights(prior, names)[0])
    rules = Rules(names, weights, float(delta), float(low), float(high), bool(higher_is_better))
    order = np.zeros(0, int) if resume is None else _order_of(resume, rules, rows)
    order = np.append(order, len(order) + _shuffled(int(rows) - len(order), key))
    state = Race(rules, order, resume)
    try:
        _run(state, score, members, float(regret), batch_size, progress)
        return state.result("regret" if state.regret <= regret else "rows")
    except KeyboardInterrupt as interrupt:
        raise Interrupted(state.result("interrupted")) from interrupt
    except BaseException as error:
        _attach(error, state.result("failed"))
        raise


def _run(
    state: Race,
    score: Callable[[Candidate, np.ndarray], RawInput],
    members: list[Candidate],
    regret: float,
    batch_size: int,
    progress: bool,
) -> None:
    with progress_bar(len(state.order), "row", silent=not progress) as bar:
        bar.update(state.look.n)
        while state.regret > regret and len(batch := state.next_rows(batch_size)):
            for position in state.running:
                wanted = np.sort(batch[np.isnan(state.scores[position, batch])])
                if len(wanted):
                    # `score` gets a sorted copy, so sorting or overwriting it does no harm.
                    _keep(state, position, wanted, score(members[position], wanted.copy()))
            state.judge(batch)
            standing = f"{len(state.running)} left, regret {state.regret:.3g}"
            bar.set_postfix_str(standing, refresh=False)
            bar.update(len(batch))


def _keep(state: Race, position: int, rows: np.ndarray, returned: RawInput) -> None:
    """Store the good values that `score` returned, and then raise if there was a bad one."""
    rules = state.rules
    call = f"For {printable(rules.names[position])}, score returned"
    try:
        given = np.ma.asarray(returned)
        if given.dtype.kind not in "biufVO" or returned is None:
            raise TypeError
        values = np.ma.filled(given.astype(float), np.nan)
    except (TypeError, ValueError):
        raise TypeError(
            f"{call} a {type(returned).__name__} that does not hold numbers. Return a list or an "
            "array with a number or a boolean for each index."
        ) from None
    if values.shape != rows.shape:
        raise ValueError(
            f"{call} shape {values.shape} for {len(rows)} indices. Return one value for each index."
        )
    # Compared as the bound will see them, so that float32(0.1) lies within high=0.1.
    with np.errstate(over="ignore"):
        seen, low, high = (np.asarray(v, float_dtype()) for v in (values, rules.low, rules.high))
    good = (seen >= low) & (seen <= high)
    state.scores[position, rows[good]] = values[good]
    if not good.all():
        value, row = values[~good][0], rows[~good][0]
        remedy = (
            "Count a row that cannot be scored as the worst value that it could have."
            if np.isnan(value)
            else f"That is outside [{low:g}, {high:g}]: clip it, or race with a wider range."
        )
        raise ValueError(f"{call} {value:g} on row {row}. {remedy}")


def _attach(error: BaseException, result: Comparison) -> None:
    try:
        error.result = result  # type: ignore[attr-defined]
        error.add_note(_KEPT)
    except (AttributeError, TypeError):  # It is frozen, or its own `result` is read-only.
        carrier = RuntimeError(f"score raised {error_text(error)}")
        _attach(carrier, result)
        raise carrier from error


def _named(
    candidates: Iterable[Candidate] | Mapping[RawInput, Candidate], names: Iterable[str] | None
) -> tuple[list[Candidate], tuple[str, ...]]:
    if isinstance(candidates, str | bytes) or not isinstance(candidates, Sized):
        raise TypeError(f"candidates must be a list or a dict, not {type(candidates).__name__}.")
    refuse_too_many(len(candidates))
    if isinstance(candidates, Mapping):
        names = list(candidates.keys()) if names is None else names
        candidates = candidates.values()
    members = list(candidates)
    if not members:
        raise ValueError("candidates is empty. Give at least one.")
    defaults = [
        str(member)
        if isinstance(member, str | int | float | np.number)
        else f"candidate {position}"
        for position, member in enumerate(members)
    ]
    return members, checked_names(names, defaults)


def _shuffled(rows: int, key: jax.Array | None) -> np.ndarray:
    # NumPy shuffles any number of rows without compiling a program for it.
    seed = np.asarray(jax.random.key_data(library_key(key, "race")))
    return np.random.default_rng(seed.tolist()).permutation(rows)


def _order_of(earlier: Comparison, rules: Rules, rows: int) -> np.ndarray:
    """The order of an earlier race's rows, if it was run under the same rules."""
    if not isinstance(earlier, Comparison) or earlier.scores is None:
        raise TypeError("resume must be the result of bj.race, or the `result` of its exception.")
    if rows < (had := earlier.scores.shape[1]):
        raise ValueError(f"The race to resume had rows = {had}, not {rows}. Pass at least as many.")
    settings: dict[str, tuple[RawInput, RawInput]] = {
        "the candidates' names": (earlier.names, rules.names),
        "prior": (earlier.weights, rules.weights),
        "delta": (earlier.delta, rules.delta),
        "low": (earlier.low, rules.low),
        "high": (earlier.high, rules.high),
        "higher_is_better": (earlier.higher_is_better, rules.higher_is_better),
    }
    for name, (then, now) in settings.items():
        if not np.array_equal(then, now):
            raise ValueError(
                printable(
                    f"The race to resume had {name} = {then}, not {now}. Its guarantee rests on "
                    "that, so pass the same again."
                )
            )
    return cast(np.ndarray, earlier._order)
