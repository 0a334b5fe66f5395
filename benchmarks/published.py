"""Published steps and before-and-after pairs, each described as a scenario by its source.

usage: published.py DATA_FOLDER [WORD...]

Prints the error of each step whose name, group or framework has all the words.
"""

import json
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

import hlosim
from hlosim.sim.hardware.files import hardware_from_mapping, load_hardware
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.result import Result

XLA_FRAMEWORKS = ("JAX", "MaxText", "seqax")
MEGATRON_FRAMEWORKS = ("Megatron", "NeMo", "Meta")


@dataclass(frozen=True, eq=False)
class Step:
    source: str
    """The repository or paper. All of its rows are held out of a fit together."""
    framework: str
    group: str
    name: str
    scenario: dict[str, Any]
    seconds: float

    @cached_property
    def hardware(self) -> Hardware:
        given = self.scenario["hardware"]
        return (
            load_hardware(given) if isinstance(given, str) else hardware_from_mapping(given, Path())
        )

    @cached_property
    def predicted(self) -> Result:
        return _simulated(json.dumps(self.scenario))

    def predicted_with(self, key: str, value: float) -> Result:
        return _simulated(json.dumps(self.scenario), (key, value))

    @property
    def error(self) -> float:
        return self.predicted.step_seconds / self.seconds - 1


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    before: Step
    after: Step
    speedup: float
    """As measured, in tokens a second for each device."""


@cache
def _simulated(scenario: str, *settings: tuple[str, float]) -> Result:
    """Simulate a scenario, and keep only the figures of its result, which are small."""
    return Result.from_dict(hlosim.run(json.loads(scenario), settings=dict(settings)).to_dict())


def described(scenario: dict[str, Any], framework: str, assumed: list[str]) -> dict[str, Any]:
    """Add the keys that say what a row's notes could not, by one rule for all rows."""
    notes, added = " ".join(assumed), {}
    if "int8 cache" in notes:
        added["cache_dtype"] = "s8"
    if "mu_dtype" in notes or "bf16 first moment" in notes:
        added["moments_dtype"] = "bf16"
    if framework.startswith(MEGATRON_FRAMEWORKS):
        added["framework"] = "megatron"
        scenario = {key: value for key, value in scenario.items() if key != "schedule"}
    if framework.startswith(("NeMo", "Megatron-Bridge")):
        # Not in the rows' notes: these benchmark recipes turn `grad_reduce_in_fp32` off.
        added["gradients_dtype"] = "bf16"
    if "126 were refused" in notes:
        added["layers"] = 126
    if "double buffering" in notes:
        flags = scenario["flags"] | {"xla_gpu_enable_while_loop_double_buffering": True}
        scenario = scenario | {"flags": flags}
    if framework == "torchtitan":
        added["fp8_scaling"] = "current"
    return scenario | {"workload": {"transformer": scenario["workload"]["transformer"] | added}}


def _step(row: dict[str, Any], timed: dict[str, Any], name: str) -> Step:
    framework = row.get("framework", "MaxText")
    scenario = described(timed["scenario"], framework, row["assumed"])
    source, group = row["source"].split()[0], row.get("group", "")
    return Step(source, framework, group, name, scenario, timed["measured_step_seconds"])


@cache
def steps(folder: Path) -> list[Step]:
    rows = json.loads((folder / "timed" / "steps.json").read_text())
    return [_step(row, row, row["name"]) for row in rows]


@cache
def changes(folder: Path) -> list[Change]:
    return [
        Change(
            row["kind"],
            row["change"],
            _step(row, row["a"], f"before {row['change']}"),
            _step(row, row["b"], f"after {row['change']}"),
            1 + row["measured_gain"],
        )
        for row in json.loads((folder / "timed" / "pairs.json").read_text())
    ]


def main() -> None:
    folder, *words = sys.argv[1:]
    errors = []
    for step in steps(Path(folder)):
        if all(word in f"{step.name} {step.group} {step.framework}" for word in words):
            errors.append(step.error)
            print(f"{step.error:+7.1%} {step.seconds:9.4g} s  {step.framework}: {step.name}")
    median, tail = np.quantile(np.abs(errors), [0.5, 0.9])
    print(f"median {median:.1%}, 90th {tail:.1%}, bias {np.median(errors):+.1%}")


if __name__ == "__main__":
    main()
