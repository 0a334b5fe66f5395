"""The machine: hardware, the cost of compute and collectives, and the simulation itself."""
