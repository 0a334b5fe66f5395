"""XLA itself, through jaxlib, as the source of expected values. Mark tests with `needed`."""

import os
import re
from importlib.util import find_spec

import numpy as np
import pytest

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TPU_SKIP_MDS_QUERY"] = "true"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

needed = pytest.mark.jax

if find_spec("jax"):
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    from jaxlib import _hlo, _jax

    jax.config.update("jax_enable_x64", True)


# Other opcodes are printed as the words of their name in the enum.
_ABBREVIATED = {
    "clz": "count-leading-zeros",
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "log1p": "log-plus-one",
    "optimization-barrier": "opt-barrier",
    "population-count": "popcnt",
    "sin": "sine",
    "top-k": "topk",
}


def opcodes():
    """Every opcode of the installed jaxlib, as text spells it."""
    words = (re.findall("[A-Z][a-z0-9]*", name) for name in _hlo.HloOpcode.__members__)
    return {_ABBREVIATED.get(name, name) for name in ("-".join(x).lower() for x in words)}


def parse(text):
    return _hlo.hlo_module_from_text(text)


def reprinted(text):
    options = _hlo.HloPrintOptions.short_parsable()
    options.print_large_constants = False  # XLA makes up the data of elided ones
    return parse(text).to_string(options)


def cost(text):
    return _jax.hlo_module_cost_analysis(jax.devices()[0].client, parse(text))


def run(text, arguments, replicas=1, partitions=1):
    """From arguments[device][parameter] to outputs[device][leaf of the root]."""
    devices = jax.devices()[: replicas * partitions]
    options = _jax.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    options.device_assignment = _jax.DeviceAssignment.create(
        np.arange(len(devices)).reshape(replicas, partitions)
    )
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = partitions > 1, False
    # The text is per device already, and the simplifier would not keep its literal meaning.
    build.debug_options.xla_disable_hlo_passes = "spmd-partitioner,algsimp"
    computation = _hlo.XlaComputation(parse(text).as_serialized_hlo_module_proto())
    executable = devices[0].client.compile_and_load(
        _jax.mlir.xla_computation_to_mlir_module(computation),
        _jax.DeviceList(tuple(devices)),
        options,
    )
    sharding = NamedSharding(Mesh(np.array(devices), ("d",)), PartitionSpec())
    inputs = [
        jax.make_array_from_single_device_arrays(
            np.shape(values[0]), sharding, list(map(jax.device_put, values, devices))
        )
        for values in zip(*arguments, strict=True)
    ]
    outputs = executable.execute_sharded(inputs).disassemble_into_single_device_arrays()
    return [[np.asarray(leaf) for leaf in leaves] for leaves in zip(*outputs, strict=True)]
