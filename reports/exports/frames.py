"""A sweep or a plan as a pandas frame and as CSV."""

import math
from dataclasses import asdict
from typing import Any, get_args

import pandas as pd

from hlosim.reports.text import printable, value_text
from hlosim.scenarios.studies.planning.plans import ANSWERS, Plan
from hlosim.scenarios.studies.sweeps import Sweep
from hlosim.scenarios.studies.tuning.answer import Tuning
from hlosim.schedules.flags import flag_text
from hlosim.sim.analysis.memory import BufferKind
from hlosim.sim.result import CollectiveTotals

_FORMULA_STARTS = ("=", "+", "-", "@")
# A point without a kind of collective has none of it, not an unknown amount.
_NO_COLLECTIVES = asdict(CollectiveTotals(0, 0, 0.0, 0.0, []))


def sweep_frame(sweep: Sweep) -> pd.DataFrame:
    """Make a frame with a row for each point, and the sweep's notes in `attrs["notes"]`."""
    rows, recommended = [], sweep.recommended
    kinds = dict.fromkeys(kind for point in sweep.points for kind in point.result.collectives)
    for number, point in enumerate(sweep.points):
        fields = point.result.to_dict()
        collectives, assumptions = fields.pop("collectives"), fields.pop("assumptions")
        for explanation in (
            "exposed",
            "exposed_seconds_by_cause",
            "critical_path",
            "assumption_parts",
        ):
            del fields[explanation]
        spaces = fields.pop("memory")["peak_bytes_by_space"]
        fields |= {f"peak_{space}_bytes": spaces[space] for space in ("vmem", "host")}
        fields |= {
            f"step_seconds_{k}": v
            for k, v in (fields.pop("step_seconds_percentiles") or {}).items()
        }
        fields |= {f"straggler_{k}": v for k, v in (fields.pop("straggler") or {}).items()}
        for key in ("step_seconds", "peak_memory_bytes"):
            fields[f"{key}_low"], fields[f"{key}_high"] = fields.pop(f"{key}_range")
        row = point.settings | {
            k: v for k, v in fields.items() if k not in point.settings and k != "format"
        }
        row |= {
            "pareto": point.pareto,
            "recommended": number == recommended,
            "over_budget": bool(point.over_budget),
        }
        if point.tokens_per_step:
            row["tokens_per_second"] = point.tokens_per_second
        for kind in kinds:
            totals = collectives.get(kind, _NO_COLLECTIVES)
            row |= {f"{kind}.{key}": value for key, value in totals.items() if key != "algorithms"}
        rows.append(row | {"assumptions": assumptions})
    frame = pd.DataFrame(rows)
    frame.attrs["notes"] = sweep.notes
    frame.attrs["failures"] = sweep.to_dict()["failures"]
    return frame


def plan_frame(plan: Plan) -> pd.DataFrame:
    frame = sweep_frame(plan.sweep)
    for name, column in pd.DataFrame(list(map(asdict, plan.economics))).items():
        frame[name] = column if name == "chips" else column.astype(float)
    for kind in get_args(BufferKind):
        frame[f"memory.{kind}"] = [
            p.result.memory.peak_bytes_by_kind.get(kind, 0) for p in plan.points
        ]
    for answer in ANSWERS:
        frame[answer] = frame.index.isin([getattr(plan, answer)])
    frame["best_of_cluster"] = frame.index.isin(plan.best_of_each_cluster)
    frame["listed_under"] = plan.listed_under
    frame.attrs["scenarios"] = plan.scenarios
    frame.attrs["ruled_out"] = list(map(asdict, plan.ruled_out))
    frame.attrs |= {"days": plan.settings.days, "work": plan.work, **asdict(plan.effort)}
    frame.attrs["work_changing_keys"] = plan.sweep.work_changing_keys
    limits = [point.limits for point in plan.points]
    frame.attrs["step_time_budgets"] = sorted({x.step_seconds for x in limits} - {math.inf})
    frame.attrs["peak_memory_budgets"] = sorted({x.peak_memory_bytes for x in limits} - {math.inf})
    frame.attrs["forecasts"] = list(map(asdict, plan.forecasts))
    frame.attrs["sensitivities"] = list(map(asdict, plan.sensitivities))
    return frame


def tuning_frame(tuning: Tuning) -> pd.DataFrame:
    """Make a frame with each point's label first, and then a column for each flag."""
    frame = sweep_frame(tuning)
    given = frame.pop("flags")
    names = dict.fromkeys(name for each in given for name in each)
    flags = pd.DataFrame({f"flags.{n}": [flag_text(x.get(n, "")) for x in given] for n in names})
    return pd.concat([pd.Series(tuning.labels, name="label"), flags, frame], axis="columns")


def frame_csv(frame: pd.DataFrame) -> str:
    cells = frame.drop(columns="assumptions").map(_inert).rename(columns=_inert)
    return cells.to_csv(index=False, lineterminator="\n")


def _inert(cell: Any) -> Any:
    """Make a cell safe to open: spell out control characters, and quote what reads as a formula."""
    if not isinstance(cell, str | list | tuple | dict):
        return cell
    text = printable(value_text(cell))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
