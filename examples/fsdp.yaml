workload: {jax: "fsdp.py:make_step"}
hardware: h100:2x8
