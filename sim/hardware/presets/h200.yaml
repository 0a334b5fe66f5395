# Sources as in h100.yaml. It has the H100's cores and links, and so its figures for them.
format: 1
extends: h100
description: NVIDIA H200 SXM, 8 to a host, a 400 Gb/s NIC for each
chip:
  memory: 151397597184  # [xla]
  host_memory: 369 GiB  # [cloud]
  memory_bandwidth: 4800 GB/s  # [xla]
