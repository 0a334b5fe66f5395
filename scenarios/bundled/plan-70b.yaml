format: 1
name: Training Llama 3 70B on TPUs or GPUs
description: The prices are round examples. Put in your own.
workload:
  transformer: {model: llama3-70b, sequence: 8192, batch: 1024}
plan:
  hardware: [h100, v5p, v6e]
  chips: [64, 256, 1024]
  mesh: {tp: [1, 4, 8]}
  tokens: 2e12
  days: 60
  price_per_chip_hour: {h100: 3.0, v5p: 2.0, v6e: 1.5}
