"""From MaxText's own config keys to a sweep of its training step, with no accelerator.

usage: python examples/maxtext.py HARDWARE [KEY=VALUE | KEY=VALUE,VALUE,... ...]

The keys are MaxText's. One with several values is swept, and each point is a real compile. If none
has several, the sweep is hlosim's own, over the gathers of that one step. The report goes to out/.

It needs MaxText (0.2.3 was tried) and hlosim's `gpu` or `tpu` extra. MaxText is imported only in
the compiler's process, which has no network.
"""

import sys
from pathlib import Path

from ruamel.yaml import YAML

import hlosim

# A step needs no data, checkpoints or other hosts.
WITHOUT_A_JOB = {
    "run_name": "hlosim",
    "dataset_type": "synthetic",
    "enable_checkpointing": False,
    "skip_jax_distributed_system": True,
}
# The keys that multiply to a device's tokens, so that a sweep ranks by work, at their defaults.
TOKENS = {"per_device_batch_size": 12, "max_target_length": 2048, "gradient_accumulation_steps": 1}


def make_step(devices, **keys):
    """Lower the step that MaxText's trainer would run under these config keys."""
    # Python looks in this folder first, and would take this very file for MaxText.
    sys.path[:] = [each for each in sys.path if Path(each).resolve() != Path(__file__).parent]
    sys.modules.pop("maxtext", None)

    import jax
    from flax.linen import partitioning
    from maxtext.configs import pyconfig
    from maxtext.trainers.pre_train import train, train_compile
    from maxtext.utils import maxtext_utils, sharding

    jax.config.update("jax_default_prng_impl", "unsafe_rbg")  # as MaxText's trainer does
    keys = WITHOUT_A_JOB | {"hardware": jax.default_backend()} | keys
    base = Path(pyconfig.__file__).with_name("base.yml")
    config = pyconfig.initialize(["", str(base), *(f"{key}={keys[key]}" for key in keys)])
    mesh = maxtext_utils.get_mesh_from_config(config)
    arguments, named, state, _, model = train_compile.get_shaped_inputs(mesh, config)
    parameters, state = sharding.maybe_update_params_sharding_with_opt(config, state)
    data = sharding.get_input_data_sharding(config, mesh)
    step, taken, given, static, donated = maxtext_utils.get_functional_train_with_signature(
        train.train_step, data, state, model, config, parameters
    )
    jitted = jax.jit(
        step, in_shardings=taken, out_shardings=given, static_argnums=static, donate_argnums=donated
    )
    with jax.set_mesh(mesh), mesh, partitioning.axis_rules(config.logical_axis_rules):
        return jitted.lower(*arguments, **named)


def scenario(hardware, settings):
    """Make a scenario from words such as `model_name=llama2-7b` and `remat_policy=full,minimal`."""
    pairs = (setting.partition("=") for setting in settings)
    read = YAML(typ="safe").load
    choices = {key: [read(each) for each in text.split(",")] for key, _, text in pairs}
    swept = {f"workload.arguments.{key}": each for key, each in choices.items() if len(each) > 1}
    return {
        "name": "MaxText",
        "workload": {
            "jax": f"{__file__}:make_step",
            "arguments": TOKENS | {key: each[0] for key, each in choices.items()},
        },
        "hardware": hardware,
        "plan": {"tokens_per_step": ["devices", *TOKENS]},
        "sweep": swept,
    }


if __name__ == "__main__":
    if len(sys.argv) < 2 or not all("=" in each for each in sys.argv[2:]):
        sys.exit(__doc__)
    try:
        points = hlosim.sweep(scenario(sys.argv[1], sys.argv[2:]), allow_code=True, jobs=1)
        hlosim.report(points, "out")
    except hlosim.HlosimError as error:
        sys.exit(f"error: {error}")
    columns = ["step_seconds", "peak_memory_bytes", "fit", "recommended"]
    print(points[[*points.answer.keys, *columns]].to_string())
    for failure in points.attrs["failures"]:
        print(f"{failure['settings']} failed: {failure['error']}")
    print("The report is out/report.html.")
