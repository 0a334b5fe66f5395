"""The question: scenario files, runs, sweeps and the bundled examples."""
