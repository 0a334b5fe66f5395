"""The PNG and SVG plots of sweeps and plans."""
