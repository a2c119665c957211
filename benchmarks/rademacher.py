"""Time boundjax's Rademacher estimates beside plain JAX, NumPy, PyTorch and one read of the data.

    python benchmarks/rademacher.py [--quick] [--only WORD] [--json FILE] [--figure FILE]

It runs on whatever device JAX has, and fails if a result disagrees with float64 or with plain JAX.
The others use independent draws, and boundjax pairwise independent ones, with the same variance.
"""

import argparse
import functools
import itertools
import json
import os
import platform
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import rademacher_plain as plain
from rademacher_cases import CASES, CURVES, IN_ONE_PASS, NAMED

import boundjax as bj
from boundjax._numerics.keys import library_key
from boundjax._suprema import signs

KEY = jax.random.key(0)
CHECKED_DRAWS = 32
RIVALS = ("jax", "numpy", "torch")


def compile_for(function, *arguments):
    """A call of the compiled function, the seconds that compiling took, and its scratch MiB."""
    start = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    seconds = time.perf_counter() - start
    scratch = program.memory_analysis().temp_size_in_bytes / 2**20
    return (lambda: jax.block_until_ready(program(*arguments))), seconds, scratch


def race(runners, seconds):
    """Each runner's least time and its result. They take turns, so noise falls on all alike."""
    times, results = {name: [] for name in runners}, {}
    for _ in range(3):
        for name, run in runners.items():
            if len(times[name]) >= 2 and sum(times[name]) > 2 * seconds:
                continue
            time.sleep(seconds / 10)  # The last library's threads spin for a while.
            deadline = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < deadline:
                results[name] = run()
                times[name].append(time.perf_counter() - start)
    return {name: min(spent) for name, spent in times.items()}, results


def plain_jax(case, draws, rows, batch):
    """`jit(vmap)` over `jax.random.rademacher`, in batches only where it would not fit."""

    def suprema(key, *arrays):
        of_signs = (plain.linear if case.gradient else case.formula)(plain.JAX, *arrays)

        def one_draw(key):
            return of_signs(jax.random.rademacher(key, (rows,), jnp.float32))

        keys = jax.random.split(key, draws)
        if batch >= draws:
            return jax.vmap(one_draw)(keys)
        return jax.lax.map(jax.checkpoint(one_draw), keys, batch_size=batch)

    return jax.grad(lambda key, x: suprema(key, x).sum(), 1) if case.gradient else suprema


def plain_batched(case, xp, arrays, draws, rows, batch):
    arrays, rng = [xp.array(array) for array in arrays], np.random.default_rng(1)

    def draw(count):
        if xp is plain.NUMPY:
            return (2 * rng.integers(2, size=(count, rows), dtype=np.int8) - 1).astype(np.float32)
        return xp.lib.empty(count, rows, device=xp.device).random_(2).mul_(2).sub_(1)

    def run():
        of_signs = case.formula(xp, *arrays)
        parts = [of_signs(draw(min(batch, draws - done))) for done in range(0, draws, batch)]
        result = sum(parts) if case.gradient else xp.lib.concatenate(parts)
        return result if xp is plain.NUMPY else result.cpu().numpy()

    return run


def one_read(case, arrays):
    """The sum of as many bytes as the data has. A gradient must also write as many."""
    floats = jnp.ones(sum(array.nbytes for array in arrays) // 4)
    return compile_for(jnp.negative if case.gradient else jnp.sum, floats)[0]


def with_boundjax(case, draws, arrays, **settings):
    return compile_for(lambda key, *a: case.ours(key, draws, *a, **settings), KEY, *arrays)


def with_rivals(case, draws, rows, width, inputs, size):
    """Each rival's runner, and what plain JAX took to compile and needs as scratch."""
    batch = max(1, 2**26 // (rows * (width if case.wide else 1)))
    device_batch = 8 * batch if size == "gpu" else batch
    plain_program = plain_jax(case, draws, rows, device_batch)
    theirs, *costs = compile_for(plain_program, KEY, *jax.device_put(inputs))
    runners = {"jax": theirs}
    # At a GPU's sizes, a library that runs on the CPU would take minutes for each row.
    if size != "gpu":
        runners["numpy"] = plain_batched(case, plain.NUMPY, inputs, draws, rows, batch)
    if (torch := plain.torch_library()) and (size != "gpu" or str(torch.device) != "cpu"):
        runners["torch"] = plain_batched(case, torch, inputs, draws, rows, device_batch)
    return runners, *costs


def standard_errors(results):
    found = {name: np.asarray(values) for name, values in results.items() if name != "read"}
    return {name: float(each.std(ddof=1) / len(each) ** 0.5) for name, each in found.items()}


def float64_error(case, inputs, on_device, rows, result):
    """The largest error against NumPy in float64 on the very same signs, over the largest value."""
    wide = [a.astype(np.float64) if a.dtype == np.float32 else a for a in inputs]
    same = np.asarray(signs(library_key(KEY, "signs"), CHECKED_DRAWS, rows), np.float64)
    exact = case.formula(plain.NUMPY, *wide)(same)
    found = case.ours(KEY, CHECKED_DRAWS, *on_device) if case.gradient else result[:CHECKED_DRAWS]
    return float(np.abs(np.asarray(found) - exact).max() / np.abs(exact).max())


def measure(case, size, seconds):
    draws, rows, width = case.shapes[size]
    arrays = case.make(np.random.default_rng(0), rows, width)
    inputs = [array.astype(np.float32) for array in arrays]
    if case.presorted:
        inputs = [*plain.sort_features(plain.NUMPY, inputs[0]), inputs[1]]
    on_device = jax.device_put(arrays)
    ours, compiling, scratch = with_boundjax(case, draws, on_device)
    rivals, their_compiling, their_scratch = with_rivals(case, draws, rows, width, inputs, size)
    times, results = race({"boundjax": ours, **rivals, "read": one_read(case, arrays)}, seconds)

    row = {
        "work": case.name,
        "shape": [draws, rows, width],
        "goal": None if size == "quick" else case.goals[size == "gpu"],
        "seconds": times,
        "compile_seconds": {"boundjax": compiling, "jax": their_compiling},
        "scratch_mib": {"boundjax": scratch, "jax": their_scratch},
        "float64_error": None,
        "agrees": True,
    }
    if case.exact:
        row["float64_error"] = float64_error(case, inputs, on_device, rows, results["boundjax"])
        row["agrees"] = row["float64_error"] < 1e-4
    if not case.gradient:
        found = {name: np.asarray(results[name]) for name in ("boundjax", *RIVALS) if name in times}
        row["estimates"] = {name: float(values.mean()) for name, values in found.items()}
        row["standard_errors"] = standard_errors(found)
        for values in found.values() if case.exact else ():
            stderr = np.sqrt((values.var() + found["boundjax"].var()) / draws)
            row["agrees"] &= bool(abs(values.mean() - found["boundjax"].mean()) < 5 * stderr)
    return row


HEADER = (
    f"{'work':25}{'draws × rows × width':>24}{'ms':>8}{'JAX':>8}{'goal':>6}{'NumPy':>8}{'Torch':>8}"
    f"{'reads':>9}{'compile s':>12}{'scratch MiB':>13}{'f64 error':>11}"
)


def describe(row):
    times, ours = row["seconds"], row["seconds"]["boundjax"]

    def shown(value, form):
        return "-" if value is None else form.format(value)

    def over(name, form="{:.1f}×"):
        return shown(times[name] / ours if name in times else None, form)

    shape = " × ".join(f"{side:,}" for side in row["shape"])
    compiling = "{boundjax:.1f} / {jax:.1f}".format(**row["compile_seconds"])
    scratch = "{boundjax:.0f} / {jax:.0f}".format(**row["scratch_mib"])
    return (
        f"{row['work']:25}{shape:>24}{1e3 * ours:8.1f}{over('jax'):>8}"
        f"{shown(row['goal'], '{}×'):>6}{over('numpy'):>8}{over('torch'):>8}"
        f"{ours / times['read']:9,.1f}{compiling:>12}{scratch:>13}"
        f"{shown(row['float64_error'], '{:.0e}'):>11}{'' if row['agrees'] else '  DISAGREES'}"
    )


def gains(size, seconds):
    """One pass against boundjax's own independent draws."""
    for name, (rows, width, goal) in IN_ONE_PASS.items():
        case, rows = NAMED[name], rows // 16 if size == "quick" else rows
        arrays = jax.device_put(case.make(np.random.default_rng(0), rows, width))
        row = {"work": name, "shape": [rows, width], "goal": goal, "seconds": {}}
        for draws in (512,) if size == "quick" else (512, 4096):
            runners = {
                "boundjax": with_boundjax(case, draws, arrays)[0],
                "independent": with_boundjax(case, draws, arrays, independent=True)[0],
                "read": one_read(case, arrays),
            }
            row["seconds"][draws] = race(runners, seconds)[0]
        yield row


def curve(name, size, seconds):
    """The times from 64 to 65,536 draws. A runner drops out once it has taken `seconds`."""
    case, (rows, width) = NAMED[name], CURVES[name]
    rows = rows // 16 if size == "quick" else rows
    arrays = case.make(np.random.default_rng(0), rows, width)
    on_device, points, too_slow = jax.device_put(arrays), [], set()
    for draws in (64, 256) if size == "quick" else (64, 256, 1024, 4096, 16_384, 65_536):
        runners = {
            "boundjax": with_boundjax(case, draws, on_device)[0],
            "independent": with_boundjax(case, draws, on_device, independent=True)[0],
            **with_rivals(case, draws, rows, width, arrays, size)[0],
            "read": one_read(case, arrays),
        }
        times, results = race({k: runners[k] for k in runners if k not in too_slow}, seconds / 2)
        too_slow |= {name for name, spent in times.items() if spent > seconds}
        errors = standard_errors(results)
        points.append({"draws": draws, "seconds": times, "standard_errors": errors})
    return {"work": name, "shape": [rows, width], "points": points}


def scratch_at_large_sizes():
    """Scratch MiB, forward and backward, as compiled. Nothing is run, so any machine can tell."""

    def shape(*sides, dtype=jnp.float32):
        return jax.ShapeDtypeStruct(sides, dtype)

    def linear(x):
        return bj.rademacher_linear(x, draws=100_000).mean

    def finite(models, x, y):
        model_class = bj.Finite(lambda weights, x: x @ weights, models)
        return bj.rademacher(model_class, (x, y), loss=bj.losses.Ramp(1.0), labels=2).mean

    n = 10**5
    for name, function, shapes in (
        ("linear, 100,000 draws of 10⁶ × 32", linear, [shape(10**6, 32)]),
        (
            "Finite, 10⁵ models on 10⁵ rows",
            finite,
            [shape(n, 32), shape(n, 32), shape(n, dtype=jnp.int32)],
        ),
    ):
        forward, backward = (compile_for(f, *shapes)[2] for f in (function, jax.grad(function)))
        yield {"work": name, "forward_mib": forward, "backward_mib": backward}


def training_steps(seconds, draws=1024):
    """A step of a network 128-256-64-1 on 4,096 rows, with its last layer's complexity or not."""
    rng, sides = np.random.default_rng(0), (128, 256, 64, 1)
    x = rng.standard_normal((4096, 128), np.float32)
    shapes = itertools.pairwise(sides)
    layers = [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]

    def loss(layers, key, x, settings):
        features = jax.nn.relu(jax.nn.relu(x @ layers[0]) @ layers[1])
        fit = jax.nn.softplus(jnp.sign(x[:, :1]) * -(features @ layers[2])).mean()
        if settings is None:
            return fit
        settings = {"radius": jnp.linalg.norm(layers[2]), "draws": draws, "key": key, **settings}
        return fit + 2 * bj.rademacher_linear(features, **settings).mean

    def step(layers, *rest, settings):
        slopes = jax.grad(loss)(layers, *rest, settings)
        return jax.tree.map(lambda layer, slope: layer - 0.1 * slope, layers, slopes)

    layers, x = jax.device_put((layers, x))
    kinds = {"no penalty": None, "one pass": {}, "independent": {"independent": True}}
    runners = {
        name: compile_for(functools.partial(step, settings=settings), layers, KEY, x)[0]
        for name, settings in kinds.items()
    }
    return race(runners, seconds)[0]


def further_tables(size, seconds):
    report = {"gains": [], "curves": []}
    print("\nOne pass: ms, its gain over independent draws, and its time in reads of the data")
    for row in gains(size, seconds):
        report["gains"].append(row)
        cells = "".join(
            f"{draws:8,} draws{1e3 * spent['boundjax']:7.1f}"
            f"{spent['independent'] / spent['boundjax']:7.1f}×"
            f"{spent['boundjax'] / spent['read']:9,.1f}"
            for draws, spent in row["seconds"].items()
        )
        print(f"{row['work']:20}{row['shape']!s:15}{cells}   goal {row['goal']}×", flush=True)
    for name in CURVES:
        report["curves"].append(curve(name, size, seconds))
        print(f"\n{name}, {report['curves'][-1]['shape']}: ms (standard error)")
        for point in report["curves"][-1]["points"]:
            errors = {name: f" ({error:.2e})" for name, error in point["standard_errors"].items()}
            cells = (f"{k} {1e3 * t:.1f}{errors.get(k, '')}" for k, t in point["seconds"].items())
            print(f"{point['draws']:7,}", *cells, sep="  ", flush=True)
    print("\nScratch MiB, forward and backward")
    report["large"] = list(scratch_at_large_sizes())
    for row in report["large"]:
        print(f"{row['work']:37}{row['forward_mib']:10.0f}{row['backward_mib']:10.0f}")
    report["training_step_seconds"] = steps = training_steps(seconds)
    print("\nA training step, ms:", ", ".join(f"{k} {1e3 * t:.1f}" for k, t in steps.items()))
    return report


def save(report, json_path, figure_path):
    if json_path:
        json_path.write_text(json.dumps(report, indent=1, ensure_ascii=False) + "\n", "utf-8")
    if figure_path:
        from rademacher_figure import draw

        draw(report, figure_path)


def device_name():
    if jax.default_backend() != "cpu":
        return jax.devices()[0].device_kind
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} cores of {models[0] if models else platform.processor()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    parser.add_argument("--only", metavar="WORD", help="only the rows whose name has this word")
    parser.add_argument("--no-scaling", action="store_true", help="stop after the first table")
    parser.add_argument("--json", type=Path, help="write the measurements here")
    parser.add_argument("--figure", type=Path, help="draw the ratios here (needs matplotlib)")
    options = parser.parse_args()
    cases = [case for case in CASES if (options.only or "") in case.name]
    if not cases:
        parser.error(f"--only matches none of: {'; '.join(case.name for case in CASES)}")
    size = "quick" if options.quick else "cpu" if jax.default_backend() == "cpu" else "gpu"
    seconds = 0.1 if options.quick else 1.0

    report = {"device": device_name(), "jax": jax.__version__, "size": size, "rows": []}
    print(f"{report['device']}, jax {report['jax']}. Ratios are times over boundjax's;")
    print(f"pairs are boundjax / plain JAX.\n\n{HEADER}")
    for case in cases:
        report["rows"].append(measure(case, size, seconds))
        print(describe(report["rows"][-1]), flush=True)
        save(report, options.json, None)  # A run that is cut short keeps its rows.
    for row, case in zip(report["rows"], cases, strict=True):
        if not case.exact:
            reached = ", ".join(f"{name} {mean:.3f}" for name, mean in row["estimates"].items())
            print(f"\n{case.name} reached (higher is better): {reached}")

    if not (options.only or options.no_scaling):
        report |= further_tables(size, seconds)

    save(report, options.json, options.figure)
    if not all(row["agrees"] for row in report["rows"]):
        sys.exit("Some results disagree.")


if __name__ == "__main__":
    main()
