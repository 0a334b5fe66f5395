"""A scenario: a workload, hardware, passes and a schedule, and the settings to sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from hlosim.hlo.errors import suggest
from hlosim.hlo.groups import MAX_DEVICES
from hlosim.hlo.passes import PASSES, make_pass, split_pass
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.units import Capacity, Seconds
from hlosim.hlo.validation import OptionError, validated
from hlosim.scenarios.settings.models import model_sizes
from hlosim.scenarios.settings.transformer import Mesh, Remat, Transformer
from hlosim.schedules.scheduling import ScheduleName
from hlosim.sim.costs.overrides import GivenCost
from hlosim.sim.documents import merged, nested
from hlosim.sim.hardware.files import hardware_from_mapping, load_hardware, with_changes
from hlosim.sim.hardware.schema import Hardware, Section

Axis = Sequence[Any] | Literal["auto"]
"""The values that a sweep gives one setting."""


_TRANSFORMER = "workload.transformer"
_ONE_OR_MANY = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
# YAML 1.1 takes 2e12 for text.
_Amount = Annotated[
    float, Field(gt=0, allow_inf_nan=False), WithJsonSchema({"type": ["number", "string"]})
]


class Workload(Section):
    hlo: str | None = None
    transformer: dict[str, Any] | None = None
    """As written, so that a swept `model` brings its own sizes."""
    jax: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012
    stage: Literal["scheduled", "before-cse"] = "scheduled"
    replicas: PositiveInt | None = None
    partitions: PositiveInt | None = None
    trip_counts: dict[str, NonNegativeInt] = {}  # noqa: RUF012 (pydantic copies defaults)
    branches: dict[str, NonNegativeInt] = {}  # noqa: RUF012
    costs: dict[str, GivenCost] = {}  # noqa: RUF012
    profile: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.hlo, self.transformer, self.jax))) != 1:
            raise ValueError("give exactly one of `hlo`, `transformer` and `jax`.")
        if not self.jax and (self.arguments or self.stage != "scheduled"):
            raise ValueError("`arguments` and `stage` go with `jax`. Remove them.")
        if self.transformer and (self.replicas or self.partitions):
            raise ValueError("a transformer's devices follow from its `mesh`. Set that instead.")
        return self


class PlanSettings(Section):
    hardware: Annotated[tuple[str | dict[str, Any], ...], _ONE_OR_MANY] = ()
    chips: Annotated[tuple[Annotated[int, Field(gt=0, le=MAX_DEVICES)], ...], _ONE_OR_MANY] = ()
    mesh: dict[str, Annotated[tuple[PositiveInt, ...], _ONE_OR_MANY]] = {}  # noqa: RUF012
    remat: Annotated[tuple[Any, ...], _ONE_OR_MANY] = ()
    tokens: _Amount | None = None
    tokens_per_step: _Amount | None = None
    days: _Amount | None = None
    price_per_chip_hour: dict[str, _Amount] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.days and not self.tokens:
            raise ValueError("`days` needs `tokens`, the number to train on. Add it.")
        try:
            validated(Mesh, dict.fromkeys(self.mesh, 1))
            for policy in self.remat:
                validated(Remat, policy)
        except OptionError as error:
            raise ValueError(str(error)) from None
        return self


class Budget(Section):
    step_time: Seconds | None = None
    peak_memory: Capacity | None = None


class Settings(Section):
    """The settings that are plain values. Hardware and passes have syntax of their own."""

    workload: Workload
    schedule: ScheduleName = "auto"
    max_prefetch: NonNegativeInt = 1
    compiler_cycles: bool | None = None
    folding: bool = True
    fast_forward: bool = True
    budget: Budget = Budget.model_construct()
    plan: PlanSettings | None = None

    @model_validator(mode="after")
    def _can_count_tokens(self) -> Self:
        plan, is_generated = self.plan, bool(self.workload.transformer)
        if plan and plan.tokens and not (plan.tokens_per_step or is_generated):
            raise ValueError(
                "`plan.tokens` needs `plan.tokens_per_step` for this workload. Add it."
            )
        if plan and (plan.mesh or plan.remat) and not is_generated:
            raise ValueError(
                "`plan.mesh` and `plan.remat` need a `transformer` workload. Remove them."
            )
        return self


@dataclass(frozen=True)
class Scenario:
    name: str
    settings: Settings
    folder: Path = Path()
    """What the paths in it are relative to."""
    description: str = ""
    hardware: Hardware | None = None
    passes: tuple[Pass, ...] = ()
    sweep: Mapping[str, Axis] = field(default_factory=dict)
    allows_code: bool = False
    """Only the caller can set it, never a file."""

    @property
    def transformer(self) -> Transformer | None:
        if (given := self.settings.workload.transformer) is None:
            return None
        sizes = (
            model_sizes(str(given["model"]), self.folder, "gated" in given)
            if given.get("model")
            else {}
        )
        return validated(Transformer, sizes | given)

    def with_settings(self, values: Mapping[str, Any]) -> "Scenario":
        """Keys are those of a scenario file, with dots between levels, or a pass and its option."""
        scenario = self
        # A whole is set before its parts, and a pass is switched off after its options are set.
        for key in sorted(values, key=lambda key: (key in PASSES, key.count("."))):
            scenario = scenario._with_setting(key, values[key])
        return scenario

    def with_passes(self, passes: Sequence[Pass]) -> "Scenario":
        """Each takes the place of one with its name that is there, or else goes last."""
        extra = list(passes)

        def replacement(existing: Pass) -> Pass:
            names = [each.name for each in extra]
            return extra.pop(names.index(existing.name)) if existing.name in names else existing

        kept = [replacement(each) for each in self.passes]
        return replace(self, passes=(*kept, *extra))

    def _with_setting(self, key: str, value: Any) -> "Scenario":
        head, _, rest = key.partition(".")
        if head == "hardware":
            return replace(self, hardware=self._hardware_with(rest, value))
        if key == "passes":
            return replace(self, passes=read_passes(value))
        if head in PASSES:
            return self._with_pass_setting(head, rest, value)
        if head == "transformer":
            return self._with_setting(f"workload.{key}", value)
        if head not in Settings.model_fields:
            raise OptionError(f"`{key}` is not a setting. {suggest(key, _setting_names())}")
        current = self.settings.model_dump(exclude_none=True)
        if key.startswith(f"{_TRANSFORMER}."):  # a mesh is replaced, not mixed with the old one
            changed = merged(merged(current, nested(key, None)), nested(key, value))
        else:
            changed = merged(current, _nested(key, value))
        return replace(self, settings=validated(Settings, changed))

    def _hardware_with(self, key: str, value: Any) -> Hardware:
        if not key:
            is_inline = isinstance(value, dict)
            return (
                hardware_from_mapping(value, self.folder)
                if is_inline
                else load_hardware(str(value), self.folder)
            )
        if self.hardware is None:
            raise OptionError(f"`hardware.{key}` needs hardware to change. Name it as well.")
        return with_changes(self.hardware, nested(key, value))

    def _with_pass_setting(self, name: str, option: str, value: Any) -> "Scenario":
        existing = next((each for each in self.passes if each.name == name), None)
        options = existing.model_dump(exclude_unset=True) if existing else {}
        if option:
            return self.with_passes([make_pass(name, options | {option: value})])
        if not isinstance(value, bool):
            raise OptionError(f"`{name}` is switched by true and false, not `{value}`.")
        if value:
            return self.with_passes([make_pass(name, options)])
        return replace(self, passes=tuple(each for each in self.passes if each.name != name))


def read_passes(given: Any) -> tuple[Pass, ...]:
    """From a list whose items are `name`, `name:key=value` or `{name: {key: value}}`."""
    passes = []
    for number, item in enumerate(
        given if isinstance(given, list | tuple) else [given] if given else []
    ):
        try:
            passes.append(make_pass(*_name_and_options(item)))
        except OptionError as error:
            raise OptionError(str(error), (number, *error.path)) from None
    return tuple(passes)


def _name_and_options(item: Any) -> tuple[str, Mapping[str, Any]]:
    if isinstance(item, str):
        return split_pass(item)
    if isinstance(item, dict) and len(item) == 1:
        ((name, options),) = item.items()
        if isinstance(options, dict | None):
            return name, options or {}
    raise OptionError(
        f"`{item}` is not a pass. Write `- name` or `- name: {{option: value}}`, one to a line."
    )


def _nested(key: str, value: Any) -> dict[str, Any]:
    """The names of instructions hold dots, so `workload.trip_counts.while.3` has three levels."""
    *outer, inner = key.split(".", 2)
    nested = {inner: value}
    for part in reversed(outer):
        nested = {part: nested}
    return nested


def _setting_names() -> list[str]:
    options = [f"{name}.{option}" for name, each in PASSES.items() for option in each.model_fields]
    workload = [f"workload.{key}" for key in Workload.model_fields]
    return [
        "hardware",
        "passes",
        *(key for key in Settings.model_fields if key != "workload"),
        *options,
        *PASSES,
        *workload,
    ]
