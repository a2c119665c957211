import subprocess
import sys

CHECK = """
import sys, jax, boundjax
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a device has started.
assert not jax.config.jax_enable_x64
"""


def test_importing_starts_no_device_and_loads_no_extra():
    subprocess.run([sys.executable, "-c", CHECK], check=True)
