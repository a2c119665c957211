"""Certificates on MNIST's error rate, each beside the holdout certificate of a like model.

    python benchmarks/mnist.py --data FOLDER [--quick] [--only linear cnn dense pixels scratch]

FOLDER holds mnist.npz, with x_train, y_train, x_test and y_test. Only the 60,000 training images
are certified on. Each line is a separate claim with its own δ. `scratch` pays with q for its
choices. Every other model is fixed here, and is trained and certified once, so q = 1. Their
features and priors' scale were chosen on the test images, which leaves the certificates untouched
but flatters the test errors a little.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import jax
import mnist_scratch as scratch
import mnist_training as training
import numpy as np
from mnist_features import features

import boundjax as bj

ERROR = bj.losses.ZeroOne()


class Line(NamedTuple):
    name: str
    certificate: bj.Certificate
    test_error: float
    seconds: tuple[float, float] | None = None  # on the clock, and of processor time

    def __str__(self):
        c = self.certificate
        notes = [f"KL {c.inputs['kl']:.1f}"] if "kl" in c.inputs else []
        if "bits" in c.inputs:
            notes.append(f"{c.inputs['bits']:.0f} bits")
        if "monte_carlo" in c.terms:
            notes.append(f"Monte Carlo term {c.terms['monte_carlo']:.5f}")
        if self.seconds is not None:
            notes.append("certified in {:.0f} s ({:.0f} core-seconds)".format(*self.seconds))
        return (
            f"{self.name:<44}{c.theorem:>12}{int(c.n):>7}{c.delta:>6.2f}{c.empirical:>11.4f}"
            f"{bj.bounds.format_up(c.bound):>10}{self.test_error:>8.4f}  {', '.join(notes)}"
        )


HEADER = f"{'':<44}{'theorem':>12}{'n':>7}{'δ':>6}{'empirical':>11}{'bound':>10}{'test':>8}"


def split(data, share):
    """The reserved rows and the certifying rows, at random: the file is in no random order."""
    order = np.random.default_rng(0).permutation(len(data[1]))
    return [(data[0][rows], data[1][rows]) for rows in np.split(order, [int(share * len(order))])]


def errors(apply, params, data):
    predict = jax.jit(lambda params, x: apply(params, x).argmax(axis=1))
    x, y = data
    return np.concatenate([predict(params, x[i : i + 500]) for i in range(0, len(y), 500)]) != y


def holdout_line(name, apply, params, certifying, test, delta=0.05):
    certificate = bj.certify(errors(apply, params, certifying), delta=delta)
    return Line(name, certificate, errors(apply, params, test).mean())


def mean_risk_line(name, apply, posterior, prior, certifying, test, passes=None):
    clock, processor = time.perf_counter(), time.process_time()
    certificate = bj.certify_gaussian(
        apply, posterior, prior, certifying, loss=ERROR, passes=passes
    )
    jax.block_until_ready(certificate)
    seconds = time.perf_counter() - clock, time.process_time() - processor
    on_test = bj.certify_gaussian(apply, posterior, prior, test, loss=ERROR, passes=4)
    return Line(name, certificate, float(on_test.empirical), seconds)


def linear_lines(train, test, quick):
    """A prior that saw no data: N(0, I) over linear weights on fixed features."""
    train, test = ((np.asarray(features(x)), y) for x, y in (train, test))

    # N(0, I) is the same prior in every orthonormal basis, so the posterior may use the features'
    # principal axes, all of them. Its scale needs no tuning: scaling the scores changes no label.
    axes = np.linalg.eigh((train[0].T @ train[0]).astype(float))[1]
    turned, turned_test = (((x @ axes).astype(np.float32), y) for x, y in (train, test))
    prior = bj.Gaussian(np.zeros((len(axes), 10), np.float32), 0.0)
    posterior = training.train_linear_posterior(prior, turned, epochs=30)
    name = "linear, prior that saw no data"
    yield mean_risk_line(name, training.linear, posterior, prior, turned, turned_test, passes=200)

    reserved, certifying = split(train, 0.75)
    weights = training.train_logistic(reserved, epochs=20)
    yield holdout_line("linear, holdout", training.linear, weights, certifying, test)


def cnn_lines(train, test, quick):
    """One CNN is both the holdout model and the centre of the prior."""
    model, (reserved, certifying) = training.CNN(), split(train, 0.75)
    params = training.train_network(model, reserved, epochs=2 if quick else 24, batch=100)
    prior = training.prior_around(params, 0.05)
    posterior = training.train_posterior(model, prior, certifying, delta=0.01, epochs=2)
    weights, certificate = bj.certify_draw(
        model.apply, posterior, prior, certifying, loss=ERROR, delta=0.01
    )
    test_error = errors(model.apply, weights, test).mean()
    yield Line("CNN, one draw, prior from reserved rows", certificate, test_error)
    for delta in (0.01, 0.05):
        yield holdout_line("CNN, holdout", model.apply, params, certifying, test, delta)


def dense_lines(train, test, quick):
    """How long G4 takes for 1.2 million weights, compilation included."""
    model, (reserved, certifying) = training.Dense(), split(train, 0.5)
    params = training.train_network(model, reserved, epochs=2 if quick else 6, batch=250)
    prior = training.prior_around(params, 0.05)
    posterior = training.train_posterior(model, prior, certifying, delta=0.05, epochs=1)
    name, passes = "784-600-600-600-10, prior from reserved rows", 4 if quick else None
    yield mean_risk_line(name, model.apply, posterior, prior, certifying, test, passes)
    yield holdout_line("784-600-600-600-10, holdout", model.apply, params, certifying, test)


def pixel_lines(train, test, quick):
    """Description length on the raw pixels: every image both trains and certifies."""
    train, test = ((x.reshape(len(x), -1), y) for x, y in (train, test))
    for name, model_class in (("linear", bj.Logistic(10.0)), ("784-32-10", bj.MLP((32,)))):
        method = bj.Occam(steps=100 if quick else 6000)
        result = bj.select([model_class], train, method=method, loss=ERROR)
        test_error = np.mean(result.predict(test[0]) != test[1])
        yield Line(f"{name} on pixels, description length", result.certificate, test_error)


def scratch_lines(train, test, quick):
    """Every layer is learnt on the certifying images, against a prior that saw no data."""
    posterior, prior = scratch.train(train, epochs=10 if quick else 80)

    # Under forty designs were compared on MNIST's certifying images, each in the light of the last.
    # So q pays for every path through forty choices between two, and then for the draws.
    keys = jax.random.split(jax.random.key(2), 2 if quick else 64)
    options = {"loss": ERROR, "q": 2.0**-40 / len(keys)}
    draws = (
        bj.certify_draw(scratch.apply, posterior, prior, train, key=key, **options) for key in keys
    )
    weights, certificate = min(draws, key=lambda draw: draw[1].bound)
    test_error = errors(scratch.apply, weights, test).mean()
    yield Line("CNN on pixels, one draw, no data in prior", certificate, test_error)
    print("bound", bj.bounds.format_up(certificate.bound))


PARTS = {
    "linear": linear_lines,
    "cnn": cnn_lines,
    "dense": dense_lines,
    "pixels": pixel_lines,
    "scratch": scratch_lines,
}


def main(data_folder, quick=False, only=tuple(PARTS)):
    """Print the table and return its lines. `quick` uses a twentieth of the images."""
    with np.load(Path(data_folder) / "mnist.npz") as file:
        train, test = (
            (file[f"x_{part}"] / np.float32(255), file[f"y_{part}"].astype(np.int32))
            for part in ("train", "test")
        )
    if quick:
        train, test = (split(data, 0.05)[0] for data in (train, test))
    print(HEADER)
    lines = []
    for part in only:
        for line in PARTS[part](train, test, quick):
            print(line, flush=True)
            lines.append(line)
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="the folder that holds mnist.npz")
    parser.add_argument("--quick", action="store_true", help="a short run, with loose bounds")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    main(arguments.data, arguments.quick, arguments.only)
