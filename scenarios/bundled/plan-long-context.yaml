format: 1
name: Extending Llama 3 70B to 128k tokens
description: The prices are round examples. Put in your own.
workload:
  transformer: {model: llama3-70b, sequence: 131072, batch: 32}
plan:
  hardware: [h100, v5p, v6e]
  chips: [256]
  tokens: 1e11
  days: 60
  goodput: 0.9
  price_per_chip_hour: {h100: 3.0, v5p: 2.0, v6e: 1.5}
