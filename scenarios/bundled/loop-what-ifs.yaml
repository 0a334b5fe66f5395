format: 1
name: What can be done about the gathers of a scanned model
description: >
  The Llama of flatten-loops on four hosts of two H100s, where the NICs limit a gather.
workload: {hlo: llama_1b_fsdp4_tp2.spmd.hlo.gz}
hardware: h100:4x2
sweep:
  passes:
    - []
    - [prefetch-gathers]
    - [hoist-gathers]
    - [combine-collectives]
    - [unroll]
    - [unroll, "all-gather-cse:through_barriers=true,distance_threshold=100000"]
