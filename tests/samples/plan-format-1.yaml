format: 1
workload:
  transformer: {model: llama2-7b, layers: 2, sequence: 1024, batch: 8, remat: {offload: [query]}}
plan:
  hardware: [h100]
  chips: [8]
  mesh: {tp: [1], pp: [1], dp: [1]}
  tokens: 1e9
  days: 30
  price_per_chip_hour: {h100: 3.0}
