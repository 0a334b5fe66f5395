# Sources as in h100.yaml. It has the 80 GB part's cores and links, and so its figures for them.
format: 1
extends: a100
description: NVIDIA A100 SXM 40 GB, 8 to a host, a 200 Gb/s NIC for each
chip:
  memory: 42331013120  # [xla]
  host_memory: 85 GiB  # [cloud]
  memory_bandwidth: 1555.2 GB/s  # [xla]
network:
  bandwidth: 200 Gb/s  # [estimate] as in a DGX A100
