"""`compress`: a certificate for weights of your own, on the rows that trained them."""

import jax

from boundjax._api.assembly import assemble
from boundjax._api.objective import read_for_model
from boundjax._classes.parametric import as_it_predicts
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import ModelClass
from boundjax._data.estimators import earlier_fits
from boundjax._data.features import Features
from boundjax._data.reading import with_counted
from boundjax._data.seen import SeenRows
from boundjax._data.split import Split, read_pairs
from boundjax._data.tables import column_names
from boundjax._fitting.problem import Problem, Task
from boundjax._fitting.runs import run_classes
from boundjax._methods.occam import Occam, certify_codes, round_and_score
from boundjax._numerics.keys import library_key
from boundjax._numerics.packing import pack
from boundjax._numerics.pytrees import PyTree, RawInput, Scalar, stack
from boundjax._numerics.trees import is_tree
from boundjax._results.selection import Selection
from boundjax._sampling.weights import hide_settings
from boundjax.losses import Loss


def compress(
    model_class: ModelClass,
    params: PyTree,
    data: RawInput,
    *,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    labels: RawInput = None,
    repeats: str = "auto",
) -> Selection:
    """Round trained weights to the code with the least bound, and certify the rounded model.

    The certificate is Occam's razor (N2). It holds however the weights were trained, even on these
    very rows, and is small if they round well to a few coarse numbers. Training on
    `objective(..., complexity="description")` makes them do so.

    Args:
        model_class: Any JAX class; for a network of your own, `Parametric(init, apply)`. Only
            `params` may depend on the rows, and neither `apply` nor the architecture.
        params: The trained model. Every leaf is paid for, batch statistics and counters too. Its
            shapes, its functions and its modules' static fields, such as a tuple of chosen columns,
            are not: like `apply`, they must not depend on the rows.
        data: `(x, y)`, or a `Split` whose `certify` rows are used.
        loss: By default, the one that the class names. A regression loss needs its range.
        q: The class's weight, if you compress several; their weights must sum to at most 1.
        delta: The probability with which the certificate may fail.
        labels: As for `select`.
        repeats: As for `select`.

    Returns:
        A `Selection` of one class. Its `params` are the rounded weights, which `predict` uses, and
        `certificate.inputs["bits"]` is the length of their code.

    >>> x = np.linspace(-1, 1, 1000)[:, None]
    >>> trained = {"weights": jnp.array([7.3]), "intercept": jnp.array(0.002)}
    >>> result = bj.compress(bj.Logistic(1.0), trained, (x, x[:, 0] > 0))
    >>> float(result.params["intercept"]), bool(result.bound < 0.02)
    (0.0, True)
    """
    method, family, params = Occam(), Family([model_class]), as_it_predicts(params)
    sample = read_for_model(
        model_class, params, data, method, loss=loss, labels=labels, q=q, delta=delta
    )
    x, y = map(jax.device_put, sample.data)
    rows = with_counted(sample, data, repeats).replace(x, y)
    task = Task(None, rows, sample.loss, delta, library_key(None, "classes"))
    given = read_pairs(data)[-1][0]
    problem = Problem(
        family,
        stack(q),
        task,
        task,
        Features(column_names(given), has_parts=is_tree(given)).with_form_of(x),
        sample.status,
        key=None,
        progress=False,
        assumptions=earlier_fits(
            {family.names[0]: model_class}, is_own_split=isinstance(data, Split)
        ),
        _seen=SeenRows([given], rows.originals is not None, repeats),
    )
    # Settings must stay Python values, and only `pack` keeps those from being traced.
    model = params if hide_settings(params) is params else pack(params)
    return assemble(
        problem,
        method,
        certify_codes(problem, run_classes(problem, round_and_score, model)),
    )
