"""The widths of ranges, as natural logarithms of a ratio. docs/accuracy.md gives their method."""

GAIN_SHARE = 0.25
SPEEDUP = {
    "hardware": 0.25,
    "kernels": 0.06,
    "traffic": 0.06,
    "overlap": 0.1,
    "unmodelled flag": 0.11,
}
