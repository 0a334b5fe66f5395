"""The widths of ranges, as natural logarithms of a ratio.

`benchmarks/accuracy.py --write` writes this file, from errors with each source held out.
"""

STEP = {
    "gpu dense": (0.327, 0.352),
    "gpu experts": (0.368, 0.396),
    "tpu dense": (0.26, 0.279),
    "tpu experts": (0.299, 0.321),
}
"""How much faster and how much slower than predicted a step may be."""

ANCHORED = {
    "gpu dense": (0.2, 0.2),
    "gpu experts": (0.342, 0.342),
    "tpu dense": (0.22, 0.22),
    "tpu experts": (0.238, 0.238),
}
"""The same, on hardware that was calibrated to one timed step."""

SPEEDUP = {
    "hardware": 0.344,
    "kernels": 0.071,
    "traffic": 0.087,
    "overlap": 0.123,
    "unmodelled flag": 0.146,
}
"""How far a small speed-up may be off, either way."""
