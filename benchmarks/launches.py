"""Count the kernels that each estimate would launch on an H100, and the bytes that they write.

    pip install "jax[cuda13]"   # Python 3.12 or later; no GPU is needed
    python benchmarks/launches.py [--only WORD]

XLA compiles for a description of the card, and the counts are read from the optimised program.
The goal for finite and linear work is at most 30 launches, and bytes under twice the input and the
table of buckets. They are a model and not a timing: nothing runs, and nothing is autotuned.
"""

import argparse
import math
import os
import re
from collections import defaultdict
from unittest.mock import patch

os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
# Sizing the library sort's scratch needs a real card.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_enable_cub_radix_sort=false"

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

import boundjax as bj

CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3352 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}
NO_KERNEL = re.compile(r"parameter|constant|(get-)?tuple(-element)?|bitcast|after-all|.*-done")


def array(*sides, dtype=np.float32):
    return sides, dtype


def of_class(model_class, **options):
    return lambda x, y: bj.rademacher(model_class, (x, y), draws=2048, **options)


def finite(values):
    return bj.rademacher_finite(values, draws=4096)


ROWS = 2**16
LABELS = array(ROWS, dtype=np.int32)
WORK = {
    "finite 0-1, 4,096 × 65,536 × 8,192": (finite, array(8192, ROWS, dtype=bool)),
    "finite real, the same": (finite, array(8192, ROWS)),
    "linear, 4,096 × 2²⁰ × 64": (lambda x: bj.rademacher_linear(x, draws=4096), array(2**20, 64)),
    "stumps, 2,048 × 65,536 × 32": (of_class(bj.Stumps(), labels=2), array(ROWS, 32), LABELS),
    "intervals, 2,048 × 65,536 × 8": (of_class(bj.Intervals(8), labels=2), array(ROWS, 1), LABELS),
    "partition, absolute error, 2,048 × 65,536 × 64": (
        of_class(bj.Partition(lambda x: x[:, 0], 64), loss=bj.losses.Absolute(0, 1)),
        array(ROWS, 1),
        array(ROWS),
    ),
    "kl_inverse": (bj.bounds.kl_inverse, array(), array()),
    "binomial_inverse": (bj.bounds.binomial_inverse, array(), array(), array()),
}


def optimised_program(function, *arrays) -> str:
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    versions = "runtime_version {major: 13} dnn_version_info {major: 9 minor: 7}"
    target = f'platform_name: "CUDA" {versions} gpu_device_info {{{fields}}}'
    (card,) = get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices
    on_card = jax.sharding.SingleDeviceSharding(card)
    arguments = [jax.ShapeDtypeStruct(*each, sharding=on_card) for each in arrays]
    # boundjax asks for the default backend when it chooses its block sizes.
    with patch.object(jax, "default_backend", return_value="gpu"):
        return jax.jit(function).lower(*arguments).compile().as_text()


def computations(program: str) -> dict[str, list[str]]:
    """The instructions of each computation, by its name. The program starts at "ENTRY"."""
    lines, name = defaultdict(list), ""
    for line in program.splitlines():
        if line.startswith(("%", "ENTRY")):
            name = line.split()[0]
        elif line.startswith(" ") and " = " in line:
            lines[name].append(line)
    return lines


def cost(lines: dict[str, list[str]], name: str = "ENTRY") -> np.ndarray:
    """The launches and the bytes written. A loop of unknown length counts as infinitely many."""
    total = np.zeros(2)
    for line in lines[name]:
        label, result, operation = re.search(r"(%\S+) = (.*?) ([a-z-]+)\(", line).groups()
        called = [each for each in re.findall(r"%[\w.-]+", line) if each in lines]
        if operation == "while":
            steps = re.search(r"known_trip_count\D*(\d+)", line)
            body = re.search(r"body=(%[\w.-]+)", line)[1]
            total += cost(lines, body) * (int(steps[1]) if steps else math.inf)
        elif operation in ("call", "conditional"):
            total += np.max([cost(lines, each) for each in called], axis=0)
        elif not NO_KERNEL.fullmatch(operation):
            # An update in place writes only its slice, which an earlier kernel has paid for.
            in_place = re.search("dynamic.update.slice", label)
            total += 1, 0 if in_place else bytes_of(result, operation == "custom-call")
    return total


def bytes_of(result: str, has_workspace: bool) -> int:
    shapes = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", result)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides)))
        for bits, sides in (shapes[:1] if has_workspace else shapes)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", metavar="WORD", default="", help="only the rows with this word")
    only = parser.parse_args().only
    print("| work (draws × rows × width) | launches | written, GB |\n|---|--:|--:|")
    for name, work in WORK.items():
        if only in name:
            launches, written = cost(computations(optimised_program(*work)))
            print(f"| {name} | {launches:,.0f} | {written / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main()
