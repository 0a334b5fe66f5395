format: 1
name: Gathers written as zero-fill, DUS and all-reduce, with and without recognition
description: >
  The program of threshold-tpu, with each gather written as an all-reduce of a mostly zero array.
  That moves twice the bytes of the all-gather that it stands for.
workload: {hlo: regather_dus_partitions16.hlo.gz}
hardware: v6e:4x4
sweep:
  dus-to-all-gather: [false, true]
