format: 1
name: Training Mixtral 8x7B, a mixture of experts
description: The prices are round examples. Put in your own.
workload:
  transformer: {model: mixtral-8x7b, sequence: 4096, batch: 1024}
plan:
  hardware: [h100, v5p]
  chips: [16, 64, 256]
  mesh: {ep: [1, 8], tp: [1, 4], pp: [1]}
  tokens: 1e12
  days: 60
  price_per_chip_hour: {h100: 3.0, v5p: 2.0}
