"""The mesh that a transformer gets when its scenario names none."""

import math

from hlosim.scenarios.settings.transformer import Mesh, Transformer


def usual_mesh(spec: Transformer, devices: int) -> Mesh:
    if spec.task != "train":
        tp = math.gcd(devices, spec.kv, spec.d_ffn)
        return Mesh(dp=devices // tp, tp=tp)
    fsdp = math.gcd(devices, spec.d_model)
    return Mesh(dp=devices // fsdp, fsdp=fsdp)
