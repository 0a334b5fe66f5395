format: 1
extends: round-torus.yaml
chip: {kind: gpu}
interconnect: {topology: switch, max_chips: 8}
