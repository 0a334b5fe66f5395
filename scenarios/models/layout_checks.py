"""Refuses a layout that does not divide the model or the batch, or suit the task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from hlosim.hlo.ops.groups import MAX_DEVICES
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.attention import latent_ranks
from hlosim.scenarios.models.divisions import divisors, nearest_text
from hlosim.scenarios.models.layout import StepLayout


class _Violation(NamedTuple):
    text: str
    keys: Sequence[str] = ()
    """The settings that could fix it, the likeliest first. If empty, `text` says how to."""
    may_pad: bool = False


def check_layout(spec: StepLayout) -> None:
    if violation := next(_violations(spec), None):
        raise SettingError(_Refusal(spec, violation))


def divides(spec: StepLayout) -> bool:
    return next(_violations(spec), None) is None


@dataclass(frozen=True)
class _Refusal:
    """An error message that searches for a fix only when printed. A plan discards thousands."""

    spec: StepLayout
    violation: _Violation

    def __str__(self) -> str:
        text, keys, may_pad = self.violation
        if not keys:
            return text
        cure = next(filter(None, map(self._nearest, keys)), "")
        if may_pad and self._padding_suffices():
            verb = "Or even" if cure else "Even"
            cure = f"{cure} {verb} out the stages with `pad_layers: true`.".lstrip()
        return f"{text} {cure or f'No value of {keys[0]} works with the other settings.'}"

    def _nearest(self, key: str) -> str:
        value, options = _value_and_options(self.spec, key)
        return nearest_text(key, value, options, lambda n: self._is_fixed_by(key, n))

    def _padding_suffices(self) -> bool:
        padded = self.spec.model_copy(update={"pad_layers": True})
        return not any("pp" in violation.keys for violation in _violations(padded))

    def _is_fixed_by(self, key: str, value: int) -> bool:
        """Say whether this value fixes every violation that involves `key`, and adds none."""
        spec = self.spec
        change: dict[str, Any] = {key: value}
        if key in spec.grid.sizes:
            change = {"mesh": spec.grid.model_copy(update=change)}
        changed = spec.model_copy(update=change)
        others = [violation for violation in _violations(spec) if key not in violation.keys]
        return changed.grid.devices <= MAX_DEVICES and all(
            x in others for x in _violations(changed)
        )


def _value_and_options(spec: StepLayout, key: str) -> tuple[int, Sequence[int]]:
    """Give a setting's current value, and the values to search for the nearest valid ones."""
    mesh = spec.grid
    if key == "virtual_stages":
        return spec.pipeline_laps, range(1, -(-spec.layers // mesh.pp) + 1)
    if key == "batch":
        microbatches = (spec.microbatches or mesh.pp) if mesh.pp > 1 else 1
        unit = mesh.data_shards * (spec.accumulation or 1) * microbatches
        below = spec.batch // unit * unit
        return spec.batch, [n for n in (below, below + unit) if n]
    values = mesh.sizes | {
        "accumulation": spec.accumulation or 1,
        "microbatches": spec.pipeline_microbatches,
        "loss_chunks": spec.loss_chunks,
    }
    split = {"tp": spec.heads, "cp": spec.sequence, "loss_chunks": spec.sequence}
    return values[key], divisors(split.get(key, spec.batch))


def _violations(spec: StepLayout) -> Iterator[_Violation]:
    """Yield what is wrong. Of checks that build on one another, only the first to fail counts."""
    return chain(
        _task_faults(spec),
        _shard_violations(spec),
        islice(_stage_faults(spec), 1),
        islice(_batch_violations(spec), 1),
        _loss_faults(spec),
    )


def _undivided(
    axis: str, ways: int, sizes: Mapping[str, int], keys: Sequence[str] = (), may_pad: bool = False
) -> Iterator[_Violation]:
    for name, size in sizes.items():
        if size % ways:
            text = f"{name} ({size}) must be a multiple of {axis} ({ways})."
            yield _Violation(text, keys or [axis], may_pad)


def _task_faults(spec: StepLayout) -> Iterator[_Violation]:
    mesh, turns = spec.grid, spec.accumulation or 1
    if spec.task != "train" and (mesh.pp > 1 or turns > 1):
        yield _Violation(
            f"`{spec.task}` takes no `pp` and no `accumulation`. Use `tp`, `ep` or `dp`."
        )
    if spec.task == "decode" and spec.sequence_parallel:
        yield _Violation("`decode` has one token a sequence to split. Remove `sequence_parallel`.")
    if spec.task == "decode" and mesh.cp > 1:
        yield _Violation("`decode` has one token a sequence to split. Use `tp` or `dp`, not `cp`.")


def _shard_violations(spec: StepLayout) -> Iterator[_Violation]:
    """Check the axes that split the weights and the sequence."""
    mesh = spec.grid
    yield from _undivided("cp", mesh.cp, {"sequence": spec.sequence})
    split_by_tp = {"heads": spec.heads} | spec.mlp_widths
    if spec.sequence_parallel:
        split_by_tp["the sequence of one device"] = spec.local_sequence
    yield from _undivided("tp", mesh.tp, split_by_tp)
    if spec.kv % mesh.tp and mesh.tp % spec.kv:
        text = f"kv_heads ({spec.kv}) must be a multiple or a divisor of tp ({mesh.tp})."
        yield _Violation(text, ["tp"])
    sharded, axes = {"d_model": spec.d_model} | latent_ranks(spec), spec.weight_axes
    yield from _undivided(" x ".join(axes), spec.weight_shards, sharded, axes)
    yield from _undivided("ep", mesh.ep, {"experts": spec.experts})


def _stage_faults(spec: StepLayout) -> Iterator[_Violation]:
    stages, laps, layers = spec.grid.pp, spec.pipeline_laps, spec.layers
    if laps > 1 and spec.loop == "unrolled":
        yield _Violation(
            "an interleaved pipeline picks each tick's layers from their stack, so it needs "
            "`loop: scan`."
        )
    lap_keys = ["virtual_stages", "pp"]
    if not spec.pads_layers:
        yield from _undivided("pp", stages, {"layers": layers}, may_pad=True)
        of_stage = {"the layers of a stage": layers // stages}
        yield from _undivided("virtual_stages", laps, of_stage, lap_keys, may_pad=True)
    if stages > layers:
        yield _Violation(f"pp ({stages}) cannot be above layers ({layers}).", ["pp"])
    if laps > (fullest := -(-layers // stages)):
        text = f"virtual_stages ({laps}) cannot be above the layers of a stage ({fullest})."
        yield _Violation(text, lap_keys)
    if spec.pad_layers is False and spec.stack.filler_layers:
        text = f"with pp ({stages}) the stages have layers of different kinds."
        yield _Violation(text, ["pp"], may_pad=True)


def _batch_violations(spec: StepLayout) -> Iterator[_Violation]:
    """Check that the batch divides over devices, accumulation steps and microbatches."""
    mesh, turns = spec.grid, spec.accumulation or 1
    keys = [*(axis for axis in ("dp", "fsdp", "ep") if getattr(mesh, axis) > 1), "batch"]
    yield from _undivided("dp x fsdp x ep", mesh.data_shards, {"batch": spec.batch}, keys)
    own = {"the batch of one device": spec.batch // mesh.data_shards}
    yield from _undivided("accumulation", turns, own, ["accumulation", "batch"])
    count, own = spec.pipeline_microbatches, {"the batch of one device": spec.local_batch}
    keys = ["microbatches", "batch", "pp"]
    yield from _undivided("microbatches", count, own, keys)
    if not spec.is_megatron or spec.pipeline_laps > 1:
        yield from _undivided("pp", mesh.pp, {"microbatches": count}, keys)


def _loss_faults(spec: StepLayout) -> Iterator[_Violation]:
    if spec.task == "train":
        tokens = {"the sequence of one device": spec.local_sequence}
        yield from _undivided("loss_chunks", spec.loss_chunks, tokens)
