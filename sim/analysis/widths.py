"""The widths of ranges, as natural logarithms of a ratio.

`benchmarks/accuracy.py --write` writes this file, from errors with each source held out.
"""

STEP = {
    "gpu dense": (0.341, 0.356),
    "gpu experts": (0.351, 0.367),
    "tpu dense": (0.259, 0.27),
    "tpu experts": (0.298, 0.311),
}
"""How much faster and how much slower than predicted a step may be."""

ANCHORED = {
    "gpu dense": (0.204, 0.204),
    "gpu experts": (0.327, 0.327),
    "tpu dense": (0.221, 0.221),
    "tpu experts": (0.239, 0.239),
}
"""The same, on hardware that was calibrated to one timed step."""

SPEEDUP = {
    "hardware": 0.315,
    "kernels": 0.062,
    "traffic": 0.079,
    "overlap": 0.127,
    "unmodelled flag": 0.123,
}
"""How far a small speed-up may be off, either way."""
