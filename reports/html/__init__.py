"""The page that `--out` writes, and the charts on it."""
