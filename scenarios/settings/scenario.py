"""A scenario: a workload, hardware, passes and a schedule, and the settings to sweep."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from hlosim.hlo.passes import PASSES, make_pass, split_pass
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.support.documents import merged, nested
from hlosim.hlo.support.errors import suggest
from hlosim.hlo.support.option_checks import OptionError, validated
from hlosim.scenarios.models.mesh import DeviceCount, Mesh
from hlosim.scenarios.models.remat import Remat
from hlosim.scenarios.settings import values
from hlosim.scenarios.settings.budgets import Budget
from hlosim.scenarios.settings.options import OPTIONS, full_key, option_at
from hlosim.schedules.ordering.base import ScheduleName
from hlosim.sim.hardware.files import (
    hardware_from_mapping,
    load_hardware,
    own_figures,
    with_changes,
)
from hlosim.sim.hardware.schema import Hardware, Section

if TYPE_CHECKING:
    from hlosim.scenarios.models.transformer import Transformer

Axis = Sequence[Any] | Literal["auto"]
"""The values that a sweep gives one setting."""


_TRANSFORMER = "workload.transformer"
_ONE_OR_MANY = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
# YAML 1.1 takes 2e12 for text.
_Amount = Annotated[
    float, Field(gt=0, allow_inf_nan=False), WithJsonSchema({"type": ["number", "string"]})
]
_Tokens = Annotated[_Amount, Field(ge=1, le=10**18)]
_Factors = float | tuple[float | str, ...]
_Sizes = Annotated[tuple[DeviceCount, ...], _ONE_OR_MANY]


def _factors(given: Any) -> _Factors:
    """Read a number, or a list of numbers and of the names of arguments."""
    if not isinstance(given, list | tuple):
        factor = _factor(given)
        return (factor,) if isinstance(factor, str) else factor
    if not given:
        raise ValueError("the list is empty. Write one such as [batch, 256].")
    return tuple(map(_factor, given))


def _factor(given: Any) -> float | str:
    if isinstance(given, str) and given.isidentifier():
        return given
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(given, bool) and 0 < float(given) < math.inf:
            return float(given)
    raise ValueError(
        f"`{given}` is neither a number above 0 nor the name of an argument. Write a number, or "
        "a list to multiply, such as [batch, 256]."
    )


def _axes(given: Any) -> Any:
    """Read a list of axes, or an axis with no sizes, as leaving the sizes to the search."""
    if isinstance(given, list | tuple):
        return dict.fromkeys(map(str, given), ())
    if isinstance(given, Mapping):
        return {axis: () if sizes is None else sizes for axis, sizes in given.items()}
    return given


class Workload(Section):
    """The program to simulate, and what the user knows about it that it does not say."""

    replicas: DeviceCount | None = None
    partitions: DeviceCount | None = None
    trip_counts: dict[values.InstructionName, values.Count] = {}  # noqa: RUF012
    branches: dict[values.InstructionName, values.Count] = {}  # noqa: RUF012
    costs: dict[values.InstructionName, values.Cost] = {}  # noqa: RUF012
    profile: str | None = None
    hlo: str | None = None
    transformer: dict[str, Any] | None = None
    """The transformer is kept as written, so that a swept `model` brings its own sizes."""
    jax: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012
    stage: Literal["scheduled", "before-cse"] = "scheduled"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.hlo, self.transformer, self.jax))) != 1:
            raise ValueError("give exactly one of `hlo`, `transformer` and `jax`.")
        if not self.jax and self.arguments:
            raise ValueError("`arguments` go with `jax`. Remove them.")
        if self.transformer and (self.replicas or self.partitions):
            raise ValueError("a transformer's devices follow from its `mesh`. Set that instead.")
        return self


class PlanSettings(Section):
    """What a capacity plan searches, and the work and prices that it reckons with."""

    hardware: Annotated[tuple[str | dict[str, Any], ...], _ONE_OR_MANY] = ()
    chips: _Sizes = ()
    mesh: Annotated[dict[str, _Sizes], BeforeValidator(_axes)] = {}  # noqa: RUF012
    remat: Annotated[tuple[Any, ...], _ONE_OR_MANY] = ()
    tokens: Annotated[_Tokens, BeforeValidator(values.spelt_out)] | None = None
    tokens_per_step: Annotated[_Factors, BeforeValidator(_factors)] | None = None
    days: Annotated[_Amount, Field(le=10**6)] | None = None
    goodput: Annotated[_Amount, Field(ge=1e-6, le=1)] = 1
    """The share of the time that is spent in steps."""
    thorough: bool = False
    """Whether to simulate every point that the bounds allow, however many there are."""
    price_per_chip_hour: dict[str, Annotated[_Amount, Field(le=10**9)]] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.days and not self.tokens:
            raise ValueError("`days` needs `tokens`, the number to train on. Add it.")
        try:
            for policy in self.remat:
                validated(Remat, policy)
        except OptionError as error:
            raise ValueError(str(error)) from None
        return self


class FinishedModule(Section):
    """What the real compiler made of one point of the sweep, on the scenario's hardware."""

    hlo: str
    at: dict[str, Any]
    """The point's value of each swept setting."""


class Settings(Section):
    """The settings that are plain values. Hardware and passes have syntax of their own."""

    compiler: values.CompilerChoice | None = None
    flags: dict[values.FlagName, values.Flag] = {}  # noqa: RUF012
    schedule: ScheduleName = "auto"
    max_prefetch: values.Count | None = None
    compiler_cycles: bool | None = None
    folding: bool = True
    fast_forward: bool = True
    workload: Workload
    budget: Budget = Budget.model_construct()
    plan: PlanSettings | None = None
    finished: tuple[FinishedModule, ...] = ()

    @field_validator("plan")
    @classmethod
    def _names_what_the_workload_has(
        cls, plan: PlanSettings | None, info: ValidationInfo
    ) -> PlanSettings | None:
        if plan is None or (workload := info.data.get("workload")) is None or workload.jax:
            return plan
        factors = plan.tokens_per_step if isinstance(plan.tokens_per_step, tuple) else ()
        if any(isinstance(factor, str) for factor in factors):
            raise ValueError("`tokens_per_step` can name arguments only of a `jax` workload.")
        if workload.hlo and plan.mesh:
            raise ValueError("a dump is fixed to one mesh. Remove `mesh`.")
        if not all(plan.mesh.values()):
            raise ValueError("a transformer's `mesh` takes sizes to try, as in {tp: [1, 8]}.")
        try:
            validated(Mesh, dict.fromkeys(plan.mesh, 1))
        except OptionError as error:
            raise ValueError(str(error)) from None
        return plan

    @model_validator(mode="after")
    def _can_count_tokens(self) -> Self:
        plan, is_generated = self.plan, bool(self.workload.transformer)
        if plan and plan.tokens and not (plan.tokens_per_step or is_generated):
            raise ValueError(
                "`plan.tokens` needs `plan.tokens_per_step` for this workload. Add it."
            )
        if plan and plan.remat and not is_generated:
            raise ValueError(
                "`plan.remat` needs a `transformer` workload. For a function, sweep its argument."
            )
        return self


@dataclass(frozen=True)
class Scenario:
    """A question to simulate, as read from a file and changed by the caller's options."""

    name: str
    settings: Settings
    folder: Path = Path()
    """The folder that the scenario's paths are relative to."""
    description: str = ""
    hardware: Hardware | None = None
    passes: tuple[Pass, ...] = ()
    sweep: Mapping[str, Axis] = field(default_factory=dict)
    allows_code: bool = False
    """Whether a `jax` workload may run. Only the caller can set it, never a file."""
    given_settings: Mapping[str, Any] = field(default_factory=dict)
    given_passes: tuple[Pass, ...] = ()
    """What the caller gave. It still holds where a sweep replaces the whole that it is part of."""
    written_hardware: str | dict[str, Any] | None = field(default=None, compare=False)
    hardware_changes: tuple[dict[str, Any], ...] = field(default=(), compare=False)
    """How `hardware` came about, so that it can be made again on top of another `extends`."""
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What the caller gave that has no effect, for the answer to say."""

    @property
    def transformer(self) -> "Transformer | None":
        if (given := self.settings.workload.transformer) is None:
            return None
        from hlosim.scenarios.models.catalogue import read_transformer

        return read_transformer(given, self.folder)

    def with_settings(self, changes: Mapping[str, Any]) -> "Scenario":
        """Change settings, named by their dotted keys in a file, or as a pass and its option."""
        changes = {full_key(key): value for key, value in changes.items()}
        changes = self.given_parts(changes) | changes
        scenario = self
        # A whole is set before its parts, and a pass is switched off after its options are set.
        for key in sorted(changes, key=lambda key: (key in PASSES, key.count("."))):
            scenario = scenario._with_setting(key, changes[key])
        return scenario

    def given_parts(self, wholes: Collection[str]) -> dict[str, Any]:
        """Pick the caller's settings that are parts of the settings with these keys."""
        return {
            key: value
            for key, value in self.given_settings.items()
            if any(_is_part(key, full_key(whole)) for whole in wholes)
        }

    def with_passes(self, passes: Sequence[Pass]) -> "Scenario":
        """Add passes. Each takes the place of one with its name, or else goes last."""
        extra = list(passes)

        def replacement(existing: Pass) -> Pass:
            names = [added.name for added in extra]
            return extra.pop(names.index(existing.name)) if existing.name in names else existing

        kept = list(map(replacement, self.passes))
        return replace(self, passes=(*kept, *extra))

    def _with_setting(self, key: str, value: Any) -> "Scenario":
        head, _, rest = key.partition(".")
        if head == "hardware":
            return self._with_hardware_part(rest, value) if rest else self._with_hardware(value)
        if key == "passes":
            return replace(self, passes=read_passes(value)).with_passes(self.given_passes)
        if head in PASSES:
            return self._with_pass_setting(head, rest, value)
        if head not in Settings.model_fields:
            raise OptionError(f"`{key}` is not a setting. {suggest(key, _setting_names())}")
        current = self.settings.model_dump(exclude_none=True)
        option = option_at(key)
        if option and option.key and option.form == "mapping":
            changed = _with_entries(current, option.key, key, value)
        elif key.startswith(f"{_TRANSFORMER}."):  # a mesh is replaced, not mixed with the old one
            changed = _replaced(current, key, value)
        else:
            changed = merged(current, _nested(key, value))
        return replace(self, settings=validated(Settings, changed))

    def _with_hardware(self, value: Any) -> "Scenario":
        if isinstance(value, dict):
            hardware = hardware_from_mapping(value, self.folder)
        else:
            hardware = load_hardware(value := str(value), self.folder)
        return replace(self, hardware=hardware, written_hardware=value, hardware_changes=())

    def _with_hardware_part(self, key: str, value: Any) -> "Scenario":
        if self.hardware is None:
            raise nothing_to_change(f"hardware.{key}")
        if key == "preset":
            raise OptionError("`hardware.preset` brings no figures. Set `hardware.extends`.")
        if key != "extends":
            change = nested(key, value)
            changes = (*self.hardware_changes, change)
            hardware = with_changes(self.hardware, change)
            return replace(self, hardware=hardware, hardware_changes=changes)
        written = self.written_hardware or self.hardware.model_dump()
        own = written if isinstance(written, dict) else own_figures(written, self.folder)
        rebased = self._with_hardware(own | {"extends": str(value)})
        hardware = reduce(with_changes, self.hardware_changes, rebased.hardware or self.hardware)
        return replace(rebased, hardware=hardware, hardware_changes=self.hardware_changes)

    def _with_pass_setting(self, name: str, option: str, value: Any) -> "Scenario":
        existing = next((pass_ for pass_ in self.passes if pass_.name == name), None)
        options = existing.model_dump(exclude_unset=True) if existing else {}
        if option:
            return self.with_passes([make_pass(name, options | {option: value})])
        if not isinstance(value, bool):
            raise OptionError(f"`{name}` is switched by true and false, not `{value}`.")
        if value:
            return self.with_passes([make_pass(name, options)])
        return replace(self, passes=tuple(pass_ for pass_ in self.passes if pass_.name != name))


def nothing_to_change(key: str) -> OptionError:
    return OptionError(
        f"`{key}` needs hardware to change. Name it with --hardware, or with `hardware:` at the "
        "top level of the scenario."
    )


def read_passes(given: Any) -> tuple[Pass, ...]:
    """Read passes from a list of `name`, `name:key=value` or `{name: {key: value}}`."""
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


def _is_part(key: str, whole: str) -> bool:
    return key.startswith(f"{whole}.") or (whole == "passes" and key.partition(".")[0] in PASSES)


def _replaced(content: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    return merged(merged(content, nested(key, None)), nested(key, value))


def _with_entries(content: dict[str, Any], mapping: str, key: str, value: Any) -> dict[str, Any]:
    """Set entries of a mapping and keep the others. A name may hold dots, as `while.3` does."""
    entries = value if key == mapping else {key.removeprefix(f"{mapping}."): value}
    if isinstance(entries, Mapping):
        entries = {**reduce(getitem, mapping.split("."), content), **entries}
    return _replaced(content, mapping, entries)


def _nested(key: str, value: Any) -> dict[str, Any]:
    """Nest a value under at most three levels of a key, since the user's own names hold dots."""
    *outer, inner = key.split(".", 2)
    nested = {inner: value}
    for part in reversed(outer):
        nested = {part: nested}
    return nested


def _setting_names() -> list[str]:
    options = [f"{name}.{option}" for name, kind in PASSES.items() for option in kind.model_fields]
    workload = [f"workload.{key}" for key in Workload.model_fields]
    return [
        *(name for name, option in OPTIONS.items() if option.key),
        *(key for key in Settings.model_fields if key != "workload"),
        *options,
        *PASSES,
        *workload,
    ]
