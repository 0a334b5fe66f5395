format: 1
name: Sparse gradient accumulation in a loop, with and without the simplifier
description: >
  JAX 0.10.2's gradient of 32 steps of tanh(h @ weights[i]). Each backward step adds one layer's
  gradient to the whole stack, as add(stack, DUS(zeros, gradient)). Simplified, it touches one layer.
workload: {hlo: sparse_gradient.hlo.gz}
hardware: h100:1x1
sweep:
  simplify: [false, true]
