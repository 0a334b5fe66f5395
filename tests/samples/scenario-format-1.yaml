format: 1
name: Every key of format 1
description: A stored scenario, which every later release must still open.
workload: {hlo: two-gathers.hlo, replicas: 1, partitions: 4, trip_counts: {}, branches: {}}
hardware: hardware-format-1.yaml
passes:
  - dus-to-all-gather
  - all-gather-cse: {distance_threshold: 40, height_rule: per-user}
schedule: latency-hiding
max_prefetch: 2
sweep:
  all-gather-cse.distance_threshold: auto
  hardware: [hardware-format-1.yaml, "v5e:2x2"]
budget: {peak_memory: 14GiB, step_time: 1 s}
