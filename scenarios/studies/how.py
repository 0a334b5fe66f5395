"""What to do in a real job to get what a simulation showed: flags, edits and settings."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from hlosim.hlo.analysis.heights import HeightRule
from hlosim.scenarios.compilers.spelling import shell_line

EditName = Literal[
    "keep",
    "gather-once",
    "regather",
    "prevent-cse",
    "true-gather",
    "unroll",
    "prefetch",
    "hoist",
    "none",
]
_EDITS: dict[EditName, str] = {
    "keep": "gather each weight once, outside jax.checkpoint, and pass the result in",
    "gather-once": "gather each array once, and use that result again",
    "regather": "gather each weight again where the backward pass uses it, as jax.checkpoint "
    "around the gather does unless it has prevent_cse=False",
    "prevent-cse": "gather inside a jax.checkpoint that has prevent_cse=True, or else the "
    "compiler merges the gathers",
    "true-gather": "where shards are written into zeros and summed, call "
    "jax.lax.all_gather(x, axis, tiled=True, to='invarying') instead",
    "unroll": "pass unroll={unroll} to each jax.lax.scan",
    "prefetch": "gather the next layer's weights in the scan's body, and pass them on in its carry",
    "hoist": "gather the weights of all layers before the scan",
}
_MOST_LISTED = 6


@dataclass(frozen=True)
class SetFlags:
    """Variables to set for the compiler."""

    environment: dict[str, str]
    thresholds: dict[HeightRule, int] = field(default_factory=dict)
    """For a CSE threshold that merges only some gathers: its value under each of XLA's rules."""
    is_raised: bool = False
    """Whether the CSE threshold is above the swept one, which already merges all gathers."""
    kind: Literal["flags"] = "flags"

    @property
    def lines(self) -> list[str]:
        lines = [shell_line(self.environment)]
        if self.is_raised:
            lines.append("This value merges the same gathers, however a compiler counts distances.")
        if self.thresholds:
            lines.append(
                f"The threshold is {self.thresholds['per-user']} for compilers from before July "
                f"2026, as in jax 0.10, and {self.thresholds['longest-path']} for later ones. "
                "Check the count of gathers by compiling, since earlier passes change distances."
            )
        return lines


@dataclass(frozen=True)
class KeptLayers:
    """The last `count` of the `total` layers that gather again."""

    count: int
    total: int
    checkpoint_lines: list[str]
    is_scanned: bool
    splits_a_scan: bool

    @property
    def lines(self) -> list[str]:
        which = f"all {self.total} layers" if self.total > 1 else "the one checkpoint"
        if self.count < self.total:
            which = f"the last {self.count} of the {self.total} layers"
        place = f" (checkpoint at {_listed(self.checkpoint_lines)})"
        lines = [f"Keep the gathers of {which}{place if self.checkpoint_lines else ''}."]
        if self.is_scanned:
            split = " Give those layers a scan of their own." if self.splits_a_scan else ""
            lines.append(f"The gathers stay in the scan's body.{split}")
        return lines


@dataclass(frozen=True)
class EditProgram:
    """An edit to the JAX program, which no flag can stand for."""

    name: EditName
    what_if: str
    """The pass that simulates it."""
    source_lines: list[str] = field(default_factory=list)
    """Where the gathers that it changes are written."""
    arguments: list[str] = field(default_factory=list)
    """The step's arguments whose gathers it changes."""
    layers: KeptLayers | None = None
    is_implicit: bool = False
    """Whether the partitioner made those gathers, so that the program has none to move."""
    unroll: int | bool | None = None
    kind: Literal["edit"] = "edit"

    @property
    def lines(self) -> list[str]:
        if self.name == "none":
            return [f"No flag or edit stands for the pass {self.what_if}."]
        lines = [f"In JAX: {_EDITS[self.name].format(unroll=self.unroll)}."]
        lines += self.layers.lines if self.layers else []
        if self.source_lines:
            lines.append(f"The gathers are at {_listed(self.source_lines)}.")
        if self.arguments:
            lines.append(f"They are those of {_listed(self.arguments)}.")
        if self.is_implicit:
            lines.append(
                "The partitioner makes them, so ask for each with jax.lax.with_sharding_constraint."
            )
        return lines


@dataclass(frozen=True)
class ChooseSetting:
    """A swept setting that is neither a flag nor a pass, such as the hardware or the mesh."""

    key: str
    value: Any
    is_simulated_only: bool = False
    """Whether it tells hlosim how to simulate, so that a job has nothing like it."""
    kind: Literal["setting"] = "setting"

    @property
    def lines(self) -> list[str]:
        value = self.value if isinstance(self.value, str) else json.dumps(self.value, default=str)
        if self.is_simulated_only:
            return [f"{self.key}={value} is a setting of the simulation, which no job has."]
        return [f"Use {self.key}={value}."]


HowPart = SetFlags | EditProgram | ChooseSetting


@dataclass(frozen=True)
class How:
    """All that it takes to get one point in a real job."""

    parts: list[HowPart]

    @property
    def text(self) -> str:
        lines = [line for part in self.parts for line in part.lines]
        return "\n".join(lines) or "Change nothing: this is the program as it is compiled now."

    def to_list(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.parts))


def _listed(names: list[str]) -> str:
    if len(names) <= _MOST_LISTED:
        return ", ".join(names)
    half = _MOST_LISTED // 2
    return f"{', '.join(names[:half])} ... {', '.join(names[-half:])} ({len(names)} in all)"
