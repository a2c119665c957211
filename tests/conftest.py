import gc
import os
from importlib.metadata import version

import pytest

# Four simulated devices let the mesh tests run anywhere; all else uses the first.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")

# These three save time in tracing and compiling, and change no arithmetic.
gc.set_threshold(100_000, 50, 100)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
flags = ["--xla_cpu_parallel_codegen_split_count=1"]

# Most of a test's time goes to compiling, which these flags more than halve.
if os.environ.get("BOUNDJAX_QUICK_COMPILE"):
    flags.append("--xla_backend_optimization_level=0")
    if version("jaxlib").startswith("0.10."):  # Later versions refuse this flag.
        flags.append("--xla_cpu_use_fusion_emitters=false")

os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()


@pytest.fixture
def brief_search(monkeypatch):
    """Shorten the search for a code. The certificate must hold for whichever code is found."""
    monkeypatch.setattr("boundjax._compression.search._MOST_ROUNDS", 99)


def pytest_sessionfinish():
    gc.freeze()  # Collecting JAX's caches at exit takes so long that xdist interrupts it.
