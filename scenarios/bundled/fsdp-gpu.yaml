format: 1
name: Gathering again or keeping, on today's JAX
description: >
  The program of examples/fsdp.py: 12 checkpointed layers under shard_map, which gather each weight
  in both passes. No flag merges those gathers, so the sweep ends with an edit.
workload: {hlo: fsdp.before-cse.hlo.gz}
hardware: h100:2x8
sweep:
  keep-gathers.layers: auto
finished:  # the program with that edit made, compiled by jax 0.12.1
  - {hlo: fsdp.keep0.hlo.gz, at: {keep-gathers.layers: 0}}
  - {hlo: fsdp.keep6.hlo.gz, at: {keep-gathers.layers: 6}}
  - {hlo: fsdp.keep12.hlo.gz, at: {keep-gathers.layers: 12}}
