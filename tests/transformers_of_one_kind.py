"""Small generated transformers, and a training step of one under the evaluator."""

import numpy as np

import hlosim
from hlosim.scenarios.settings.models import MODELS
from hlosim.scenarios.settings.transformer import Transformer
from hlosim.scenarios.workloads.transformer.programs import generate

TINY = {
    "layers": 2,
    "d_model": 8,
    "d_ffn": 12,
    "heads": 4,
    "kv_heads": 2,
    "vocab": 10,
    "sequence": 3,
    "batch": 8,
}
EXACT = TINY | {"attention": "unfused", "compute_dtype": "f32"}
LLAMA = MODELS["llama3-8b"] | {"sequence": 4096, "batch": 16}


def spec_of(sizes, **changes):
    return Transformer.model_validate(sizes | changes)


class Step:
    """Runs a generated module on whole weights and data, which it cuts up as the mesh says."""

    def __init__(self, spec):
        self.spec, self.module, random = spec, generate(spec), np.random.default_rng(0)
        whole = spec.model_copy(update={"mesh": None}).grid
        self.axes = {n: w.axes for n, w in spec.outer_weights(whole).items()}
        self.axes |= {f"layer.{n}": f"L{w.axes}" for n, w in spec.layer_weights(whole).items()}
        dims = [w.dims for w in spec.outer_weights(whole).values()] + [
            (spec.layers, *w.dims) for w in spec.layer_weights(whole).values()
        ]
        self.weights = {
            name: random.normal(0.1, 0.4, each) for name, each in zip(self.axes, dims, strict=True)
        }
        self.data = random.integers(0, spec.vocab, (2, spec.batch, spec.sequence))
        self.places = [
            dict(zip(spec.grid.sizes, each, strict=True))
            for each in np.ndindex(*spec.grid.sizes.values())
        ]

    def shard(self, name, array, place):
        """`name` is the parameter's, so `layer1.up` is a row of the stack."""
        prefix, _, rest = name.partition(".")
        key = f"layer.{rest}" if rest else name
        cuts = {
            "L": "pp",
            "e": "ep",
            "n": "tp",
            "f": "tp",
            "v": "tp",
            "d": "fsdp" if array[key].ndim > 1 + bool(rest) else None,
        }
        part = array[key]
        for d, axis in enumerate(self.axes[key]):
            if mesh_axis := cuts.get(axis):
                part = np.split(part, self.spec.grid.sizes[mesh_axis], d)[place[mesh_axis]]
        return part[int(prefix[5:])] if rest and prefix[5:] else part

    def run(self, weights=None):
        """The loss, and each device's gradients, which Adam's first moment holds a tenth of."""
        parameters = self.module.entry.parameters
        names = [each.name for each in parameters[: len(parameters) // 3]]
        arguments, shards = [], self.spec.grid.devices // self.spec.grid.tp
        for number, place in enumerate(self.places):
            own = [self.shard(name, weights or self.weights, place) for name in names]
            rows = np.split(self.data, shards, 1)[number // self.spec.grid.tp]
            arguments.append(
                [
                    *own,
                    *map(np.zeros_like, own * 2),
                    *(each.reshape(parameters[-1].shape.dims) for each in rows),
                ]
            )
        results = hlosim.evaluate(self.module, arguments)
        return float(results[0][-1]), [
            {n: 10 * x for n, x in zip(names, r[len(names) :], strict=False)} for r in results
        ]


def simulated(**changes):
    return hlosim.simulate(generate(spec_of(LLAMA, **{"mesh": {"fsdp": 8}} | changes)), "h100")
