import subprocess
import sys

import boundjax as bj

CHECK = """
import sys, jax, boundjax
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a device has started.
assert not jax.config.jax_enable_x64
"""


def test_importing_starts_no_device_and_loads_no_extra():
    subprocess.run([sys.executable, "-c", CHECK], check=True)


def test_every_public_name_is_documented():
    for module in (bj, bj.bounds, bj.losses, bj.families, bj.plots, bj.extend):
        assert all(getattr(module, name).__doc__ for name in module.__all__)
