format: 1
extends: round-torus.yaml
interconnect: {wraparound: never}
