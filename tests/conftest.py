import os

# Four simulated devices let the mesh tests run anywhere; all else uses the first.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
