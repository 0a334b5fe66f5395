"""A sweep or a plan as a pandas frame and as CSV."""

from dataclasses import asdict
from typing import Any, get_args

import pandas as pd

from hlosim.reports.text import value_text
from hlosim.scenarios.studies.plans import ANSWERS, Plan
from hlosim.scenarios.studies.sweeps import Sweep
from hlosim.sim.analysis.memory import Kind

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def sweep_frame(sweep: Sweep) -> pd.DataFrame:
    """A row for each point. `attrs["notes"]` holds what the sweep has to say about itself."""
    rows, recommended = [], sweep.recommended
    for number, point in enumerate(sweep.points):
        fields = point.result.to_dict()
        collectives, assumptions = fields.pop("collectives"), fields.pop("assumptions")
        for explanation in ("exposed", "exposed_seconds_by_cause", "critical_path"):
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
        for kind, totals in collectives.items():
            row |= {f"{kind}.{key}": value for key, value in totals.items() if key != "algorithms"}
        rows.append(row | {"assumptions": assumptions})
    kinds = {kind for point in sweep.points for kind in point.result.collectives}
    frame = pd.DataFrame(rows)
    for column in frame.columns:
        kind, _, total = column.partition(".")
        if kind in kinds:  # a point without that collective has none of it, not an unknown amount
            frame[column] = (
                frame[column].fillna(0).astype(int if total in ("count", "bytes") else float)
            )
    frame.attrs["notes"] = sweep.notes
    frame.attrs["failures"] = sweep.to_dict()["failures"]
    return frame


def plan_frame(plan: Plan) -> pd.DataFrame:
    frame = sweep_frame(plan.sweep)
    for name, column in pd.DataFrame(list(map(asdict, plan.economics))).items():
        frame[name] = column if name == "chips" else column.astype(float)
    for kind in get_args(Kind):
        frame[f"memory.{kind}"] = [
            p.result.memory.peak_bytes_by_kind.get(kind, 0) for p in plan.points
        ]
    for answer in ANSWERS:
        frame[answer] = frame.index.isin([getattr(plan, answer)])
    frame["best_of_cluster"] = frame.index.isin(plan.best_of_each_cluster)
    frame.attrs |= {"days": plan.settings.days, "work": plan.work}
    frame.attrs["sensitivities"] = list(map(asdict, plan.sensitivities))
    return frame


def frame_csv(frame: pd.DataFrame) -> str:
    cells = frame.drop(columns="assumptions").map(_inert)
    return cells.to_csv(index=False, lineterminator="\n")


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    cell = value_text(cell) if isinstance(cell, list | dict) else cell
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
