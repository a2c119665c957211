"""Time boundjax's Rademacher estimates beside plain JAX, NumPy, PyTorch and the bare matmul.

    python benchmarks/rademacher.py [--quick] [--only WORD] [--json FILE] [--figure FILE]

It runs on whatever device JAX has, and fails if a result disagrees with float64 or with plain JAX.
"""

import argparse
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
from rademacher_cases import CASES

import boundjax as bj
from boundjax._numerics.keys import library_key
from boundjax._suprema import signs

KEY = jax.random.key(0)
CHECKED_DRAWS = 32
RIVALS = {"jax": "plain JAX", "numpy": "NumPy", "torch": "PyTorch"}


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


def bare_matmul(dtype, draws, rows, width):
    """The product alone, on signs made beforehand. Returns it in both layouts."""
    left, right = jnp.ones((draws, rows), dtype), jnp.ones((width, rows), dtype)
    total = jnp.int32 if dtype == "int8" else jnp.float32

    def product(layout):
        return lambda a, b: jnp.einsum(layout, a, b, preferred_element_type=total)

    return {
        "ceiling": compile_for(product("bn,kn->bk"), left, right)[0],
        "ceiling, transposed": compile_for(product("bn,nk->bk"), left, right.T)[0],
    }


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
    per_draw = rows * (width if case.wide else 1)
    batch = max(1, 2**26 // per_draw)
    device_batch = 8 * batch if size == "gpu" else batch

    on_device = jax.device_put(arrays)
    ours, compiling, scratch = compile_for(lambda k, *a: case.ours(k, draws, *a), KEY, *on_device)
    theirs, their_compiling, their_scratch = compile_for(
        plain_jax(case, draws, rows, device_batch), KEY, *jax.device_put(inputs)
    )
    runners = {"boundjax": ours, "jax": theirs}
    # At a GPU's sizes, a library that runs on the CPU would take minutes for each row.
    if size != "gpu":
        runners["numpy"] = plain_batched(case, plain.NUMPY, inputs, draws, rows, batch)
    if (torch := plain.torch_library()) and (size != "gpu" or str(torch.device) != "cpu"):
        runners["torch"] = plain_batched(case, torch, inputs, draws, rows, device_batch)
    if case.ceiling:
        runners |= bare_matmul(case.ceiling, draws, rows, width)
    times, results = race(runners, seconds)
    if case.ceiling:
        times["ceiling"] = min(times["ceiling"], times.pop("ceiling, transposed"))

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
        for values in found.values() if case.exact else ():
            stderr = np.sqrt((values.var() + found["boundjax"].var()) / draws)
            row["agrees"] &= bool(abs(values.mean() - found["boundjax"].mean()) < 5 * stderr)
    return row


HEADER = (
    f"{'work':25}{'draws × rows × width':>24}{'ms':>8}{'JAX':>8}{'goal':>6}{'NumPy':>8}{'Torch':>8}"
    f"{'ceiling':>9}{'compile s':>12}{'scratch MiB':>13}{'f64 error':>11}"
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
        f"{over('ceiling', '{:.0%}'):>9}{compiling:>12}{scratch:>13}"
        f"{shown(row['float64_error'], '{:.0e}'):>11}{'' if row['agrees'] else '  DISAGREES'}"
    )


def scaling(quick, seconds):
    """The time at 1×, 10× and 100× the draws, and then the rows."""
    bases = {
        "finite, 0-1": (256, 8_192, 128),
        "linear": (128, 8_192, 32),
        "stumps": (256, 4_096, 8),
    }
    for case in (case for case in CASES if case.name in bases):
        for grown in ("draws", "rows"):
            runners = {}
            for factor in (1, 10) if quick else (1, 10, 100):
                draws, rows, width = bases[case.name]
                draws, rows = (draws * factor, rows) if grown == "draws" else (draws, rows * factor)
                arrays = jax.device_put(case.make(np.random.default_rng(0), rows, width))

                def call(key, *arrays, case=case, draws=draws):
                    return case.ours(key, draws, *arrays)

                runners[factor] = compile_for(call, KEY, *arrays)[0]
            times = race(runners, seconds / 2)[0]
            yield {"work": case.name, "base": bases[case.name], "grown": grown, "seconds": times}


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


def training_step(seconds):
    """The seconds for the value and gradient at 64 draws of 256 × 128."""
    x = jax.random.normal(KEY, (256, 128))
    step = jax.value_and_grad(lambda x, key: bj.rademacher_linear(x, draws=64, key=key).mean)
    return race({"step": compile_for(step, x, KEY)[0]}, seconds / 4)[0]["step"]


def draw_figure(report, path):
    from matplotlib.figure import Figure

    rows = report["rows"]
    figure = Figure(figsize=(8, 0.5 * len(rows) + 1.4), layout="constrained")
    axes = figure.subplots()
    colours = ("#0072b2", "#e69f00", "#009e73")
    for place, ((rival, label), colour) in enumerate(zip(RIVALS.items(), colours, strict=True)):
        if rival in rows[0]["seconds"]:
            ratios = np.array([row["seconds"][rival] / row["seconds"]["boundjax"] for row in rows])
            heights = np.arange(len(rows)) + 0.28 * (place - 1)
            bars = axes.barh(heights, ratios - 1, 0.26, left=1, color=colour, label=label)
            axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=2, fontsize=7)
    axes.set(xscale="log", xlabel="time taken, as a multiple of boundjax's")
    axes.set_title(report["device"], fontsize=10)
    axes.set_yticks(range(len(rows)), [row["work"] for row in rows])
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, dpi=130)


def save(report, json_path, figure_path):
    if json_path:
        json_path.write_text(json.dumps(report, indent=1, ensure_ascii=False) + "\n", "utf-8")
    if figure_path:
        draw_figure(report, figure_path)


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
        print("\nMilliseconds at 1×, 10×, ... the size")
        report["scaling"] = list(scaling(options.quick, seconds))
        for row in report["scaling"]:
            times = "".join(f"{1e3 * spent:10.2f}" for spent in row["seconds"].values())
            print(f"{row['work']:13}{row['base']!s:18}{row['grown']:6}{times}")
        print("\nScratch MiB, forward and backward")
        report["large"] = list(scratch_at_large_sizes())
        for row in report["large"]:
            print(f"{row['work']:37}{row['forward_mib']:10.0f}{row['backward_mib']:10.0f}")
        report["training_step_seconds"] = training_step(seconds)
        microseconds = 1e6 * report["training_step_seconds"]
        print(f"\nValue and gradient, 64 draws of 256 × 128: {microseconds:.0f} µs")

    save(report, options.json, options.figure)
    if not all(row["agrees"] for row in report["rows"]):
        sys.exit("Some results disagree.")


if __name__ == "__main__":
    main()
