format: 1
name: A scanned model with its loops capped, with and without communication
description: >
  A Llama of 16 layers on 8 GPUs. A cap of 16 with remove_comm=false is the whole program. Capping
  saves time but no memory, since the stacks of all layers' weights and activations keep their size.
workload: {hlo: llama_1b_fsdp4_tp2.spmd.hlo.gz}
hardware: h100:1x8
sweep:
  flatten-control-flow.remove_comm: [false, true]
  flatten-control-flow.max_loop_count: [1, 2, 4, 8, 16]
