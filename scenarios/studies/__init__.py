"""Questions that take several simulations, or none: sweeps, plans, advice, diffs, inspection."""
