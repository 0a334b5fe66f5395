"""Refuses a layout that does not divide the model or the batch, or suit the task."""

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.settings.attention import check_heads, latent_ranks
from hlosim.scenarios.settings.divisions import check_at_most, check_divides
from hlosim.scenarios.settings.layout import Layout


def check_layout(spec: Layout) -> None:
    _check_task(spec)
    _check_shards(spec)
    _check_stages(spec)
    _check_turns(spec)


def _check_task(spec: Layout) -> None:
    mesh, turns = spec.grid, spec.accumulation or 1
    if spec.task != "train" and (mesh.pp > 1 or turns > 1):
        raise SettingError(
            f"`{spec.task}` takes no `pp` and no `accumulation`. Use `tp`, `ep` or `dp`."
        )
    if spec.task == "decode" and spec.sequence_parallel:
        raise SettingError(
            "`decode` has one token a sequence to split. Remove `sequence_parallel`."
        )
    if spec.task == "decode" and mesh.cp > 1:
        raise SettingError(
            "`decode` has one token a sequence to split. Use `tp` or `dp`, not `cp`."
        )


def _check_shards(spec: Layout) -> None:
    """Check the axes that split the weights and the sequence."""
    mesh = spec.grid
    check_divides("cp", mesh.cp, {"sequence": spec.sequence})
    split_by_tp = spec.mlp_widths
    if spec.sequence_parallel:
        split_by_tp["the sequence of one device"] = spec.local_sequence
    check_heads(spec, mesh.tp, split_by_tp)
    sharded = {"d_model": spec.d_model} | latent_ranks(spec)
    check_divides(" x ".join(spec.weight_axes), spec.weight_shards, sharded)
    check_divides("ep", mesh.ep, {"experts": spec.experts})


def _check_turns(spec: Layout) -> None:
    """Check the split of the batch over devices, and the parts that a device takes in turn."""
    mesh, turns, tokens = spec.grid, spec.accumulation or 1, spec.local_sequence
    check_divides("dp x fsdp x ep", mesh.data_shards, {"batch": spec.batch})
    check_divides(
        "accumulation", turns, {"the batch of one device": spec.batch // mesh.data_shards}
    )
    check_divides(
        "microbatches",
        spec.pipeline_microbatches,
        {"the batch of one device": spec.local_batch},
        lambda count: count % mesh.pp == 0,
    )
    check_divides("pp", mesh.pp, {"microbatches": spec.pipeline_microbatches})
    if spec.task == "train":
        check_divides("loss_chunks", spec.loss_chunks, {"the sequence of one device": tokens})


def _check_stages(spec: Layout) -> None:
    stages, laps = spec.grid.pp, spec.pipeline_laps
    if laps > 1 and spec.loop == "unrolled":
        raise SettingError(
            "an interleaved pipeline picks each tick's layers from their stack, so it needs "
            "`loop: scan`."
        )
    if not spec.pads_layers:
        cure = "Or even out the stages with `pad_layers: true`."
        cure = cure if stages * laps <= spec.layers else ""
        check_divides("pp", stages, {"layers": spec.layers}, other_cure=cure)
        of_stage = {"the layers of a stage": spec.layers // stages}
        check_divides("virtual_stages", laps, of_stage, other_cure=cure)
    check_at_most("pp", stages, spec.layers, f"layers ({spec.layers})")
    limit = f"layers ({spec.layers}) over pp ({stages})"
    check_at_most("virtual_stages", laps, spec.layers // stages, limit)
    if spec.pad_layers is False and spec.stack.filler_layers:
        raise SettingError(
            f"with pp ({stages}) the stages have layers of different kinds. Remove "
            "`pad_layers: false`, or change `pp`."
        )
