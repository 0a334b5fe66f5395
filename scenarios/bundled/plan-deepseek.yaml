format: 1
name: Training DeepSeek-V3, with 256 experts and latent attention
description: The prices are round examples. Put in your own.
workload:
  transformer: {model: deepseek-v3, sequence: 4096, batch: 8192}
plan:
  hardware: [h100, v5p]
  chips: [1024, 2048]
  mesh: {ep: [1, 8, 64], tp: [1]}
  tokens: 14.8e12
  days: 120
  goodput: 0.9
  price_per_chip_hour: {h100: 3.0, v5p: 2.0}
