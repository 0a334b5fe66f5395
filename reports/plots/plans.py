"""The plots of a capacity plan, drawn from its frame."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, get_args

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.plots.drawing import (
    BUDGET_STYLE,
    COLOURS,
    LIMIT_COLOUR,
    Plot,
    add_legend,
    is_narrow,
    render,
    titled_figure,
)
from hlosim.reports.plots.labels import label_point
from hlosim.reports.text import number_text, printable, short_key, value_text
from hlosim.scenarios.models.transformer import mesh_text
from hlosim.scenarios.studies.planning.plans import DAY_SECONDS
from hlosim.sim.analysis.memory import BufferKind

_GIB = 2**30
_MOST_MESH_COLUMNS = 9


def render_plan(frame: pd.DataFrame) -> list[Plot]:
    """Draw a plan's plots. With no fit or with unlike work, only memory is drawn."""
    plots = {"memory": _memory}
    is_comparable = not frame.attrs["work_changing_keys"]
    if is_comparable and not _usable(frame).empty:
        plots = {"scaling": _scaling, **plots}
        plots |= {"bandwidth": _bandwidth} if frame.attrs["sensitivities"] else {}
        plots |= {"meshes": _meshes} if "mesh" in frame else {}
    if is_comparable and not _fitting(frame).empty:
        plots = {"cost": _cost, **plots}
    return [render(name, partial(draw, frame)) for name, draw in plots.items()]


def _fitting(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["fit"] != "does not fit"]


def _usable(frame: pd.DataFrame) -> pd.DataFrame:
    return _fitting(frame[~frame["over_budget"]])


def _canvas(
    title: str, x: str, y: str, size: tuple[float, float] = (7, 4.8)
) -> tuple[Figure, Axes]:
    figure = titled_figure(title, size)
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y)
    return figure, axes


def _by_hardware(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Yield each hardware's name, its usable rows, and a style that is its own in all plots."""
    styles = zip(itertools.cycle(COLOURS), itertools.cycle("os^Dv"))
    for (name, rows), (colour, marker) in zip(
        frame.groupby("hardware", sort=False), styles, strict=False
    ):
        if not _usable(rows).empty:
            yield str(name), _usable(rows), {"color": colour, "marker": marker}


def _use_log_axes(axes: Axes) -> None:
    axes.set(xscale="log", yscale="log")
    axes.grid()
    axis: Axis
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7))
        )
        axis.set_major_formatter(FuncFormatter(lambda value, _: number_text(value)))
        axis.set_minor_formatter(NullFormatter())


def _scaling(frame: pd.DataFrame) -> Figure:
    has_tokens = frame["tokens_per_second"].notna().all()
    figure, axes = _canvas(
        "Scaling: the fastest point at each size",
        "Chips",
        f"{'Tokens' if has_tokens else 'Steps'} per second",
    )
    for name, rows, style in _by_hardware(frame):
        rates = rows["tokens_per_second"] if has_tokens else 1 / rows["step_seconds"]
        best = rates.groupby(rows["chips"]).max()
        chips = best.index.to_numpy()
        axes.plot(chips, best, label=name, **style)
        axes.plot(chips, chips * (best / chips).max(), ":", color=style["color"])
    axes.plot([], [], ":", color="black", label="Ideal: the best rate per chip")
    _use_log_axes(axes)
    axes.xaxis.minorticks_off()
    sizes = sorted(set(_usable(frame)["chips"]))
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    add_legend(figure, axes)
    return figure


def _cost(frame: pd.DataFrame) -> Figure:
    is_priced = _fitting(frame)["cost"].notna().any()
    is_whole_run = frame["train_seconds"].notna().all()
    column, unit = (
        ("cost", "Cost, in the prices' currency") if is_priced else ("chip_hours", "Chip-hours")
    )
    time = "Time to train (days)" if is_whole_run else f"Time for {frame.attrs['work']} (s)"
    figure, axes = _canvas("Cost against time", time, unit)
    frame = frame.assign(time=frame["work_seconds"] / (DAY_SECONDS if is_whole_run else 1))
    for name, rows, style in _by_hardware(frame):
        label = f"{name} (no price, so not drawn)" if rows[column].isna().all() else name
        axes.scatter(rows["time"], rows[column], s=22, alpha=0.7, label=label, **style)
    front = frame[frame["pareto"] & frame[column].notna()].sort_values("time")
    hollow: dict[str, Any] = {"markerfacecolor": "none", "markersize": 9, "linewidth": 1}
    axes.step(front["time"], front[column], "k-o", where="post", label="Pareto front", **hollow)
    for _, row in front.drop_duplicates(["hardware", "chips"]).iterrows():
        label = f"{row['chips']:,} {row['hardware']}"
        label_point(axes, label, (row["time"], row[column]))
    if days := frame.attrs["days"]:
        axes.axvline(days, color=LIMIT_COLOUR, linestyle="--", label=f"Deadline: {days:g} days")
    _draw_time_budgets(axes, frame, column)
    axes.margins(0.1)
    _use_log_axes(axes)
    add_legend(figure, axes)
    return figure


def _draw_time_budgets(axes: Axes, frame: pd.DataFrame, column: str) -> None:
    """Cross out the points over the budget, and draw a limit on the step where that is one line."""
    if not (over := _fitting(frame[frame["over_budget"]])).empty:
        axes.scatter(over["time"], over[column], s=22, c="#888", marker="x", label="Over budget")
    steps = frame["time"] / frame["step_seconds"]
    for limit in frame.attrs["step_time_budgets"]:
        label = f"Budget: {seconds_text(limit)} a step"
        if np.allclose(steps, steps.iloc[0], atol=0):
            axes.axvline(limit * steps.iloc[0], label=label, **BUDGET_STYLE)
        else:  # with steps of several sizes, each point has its own place for it
            rows = _fitting(frame)
            places = limit * steps[rows.index]
            axes.scatter(places, rows[column], marker="|", c=BUDGET_STYLE["color"], label=label)


def _memory(frame: pd.DataFrame) -> Figure:
    rows = frame[frame["best_of_cluster"]]
    size = (7, min(2.2 + 0.28 * len(rows), 30))
    figure, axes = _canvas(
        "Memory at the peak: the best point of each cluster", "Memory per device (GiB)", "", size
    )
    places, left = np.arange(len(rows)), np.zeros(len(rows))
    for kind, colour in zip(get_args(BufferKind), COLOURS, strict=False):
        if (amounts := rows[f"memory.{kind}"].to_numpy() / _GIB).max() > 1e-3:
            axes.barh(places, amounts, left=left, color=colour, label=kind)
            left = left + amounts
    axes.vlines(
        rows["memory_capacity_bytes"] / _GIB, places - 0.5, places + 0.5, "black", label="HBM"
    )
    for limit in frame.attrs["peak_memory_budgets"]:
        axes.axvline(limit / _GIB, label=f"Budget: {bytes_text(limit)}", **BUDGET_STYLE)
    labels = _cluster_labels(rows)
    for key in frame.attrs["work_changing_keys"]:
        values = (printable(f"{short_key(key, [key])}={value_text(x)}") for x in rows[key])
        labels = [f"{label}, {value}" for label, value in zip(labels, values, strict=True)]
    axes.set_yticks(places, labels)
    axes.invert_yaxis()
    add_legend(figure, axes)
    return figure


def _cluster_labels(rows: pd.DataFrame) -> list[str]:
    """Make printable tick labels. Ticks get their text only when drawn, so `render` cannot."""
    return [
        printable(f"{chips:,} {name}")
        for name, chips in zip(rows["hardware"], rows["chips"], strict=True)
    ]


def _meshes(frame: pd.DataFrame) -> Figure:
    rows = _usable(frame)
    is_generated = rows["model_flops"].notna().all()
    others = "The other devices go to dp, fsdp and cp. " if is_generated else ""
    figure_name = "MFU" if is_generated else "hardware utilisation"
    simulated = rows[["hardware", "chips", "mesh", "mfu"]].to_dict("records")
    rows = pd.DataFrame([*simulated, *frame.attrs["forecasts"]])
    rows["is_forecast"] = rows.index >= len(simulated)
    key = "~ is a forecast, not simulated. " if frame.attrs["forecasts"] else ""
    shapes = [
        {axis: n for axis, n in mesh.items() if axis in ("pp", "ep", "tp") or not is_generated}
        for mesh in rows["mesh"]
    ]
    labels = [
        printable(mesh_text(shape)).replace(" ", "\n")
        if max(shape.values()) > 1
        else "none of\nthese"
        for shape in shapes
    ]
    rows = rows.assign(cluster=_cluster_labels(rows), shape=labels)
    best = rows.sort_values("mfu").drop_duplicates(["cluster", "shape"], keep="last")
    grid = 100 * rows.pivot_table("mfu", "cluster", "shape", aggfunc="max", sort=False)
    sizes = {label: list(shape.values()) for label, shape in zip(labels, shapes, strict=True)}
    grid = grid[sorted(sizes, key=sizes.__getitem__)]
    is_forecast = best.pivot_table("is_forecast", "cluster", "shape").reindex_like(grid).to_numpy()
    if is_narrow() or grid.shape[1] > _MOST_MESH_COLUMNS:  # a long list has more room downwards
        grid = grid.T.rename(index=lambda name: name.replace("\n", " "))
        is_forecast = is_forecast.T
    size = (7, min(2.8 + 0.28 * len(grid), 30))
    figure, axes = _canvas(
        f"The best {figure_name} of each mesh",
        f"{others}{key}Blank: none was found to fit, within any budget",
        "",
        size,
    )
    turn = 90 if grid.columns.name == "cluster" else 0
    middle = (grid.min().min() + grid.max().max()) / 2
    image = axes.imshow(grid, cmap="cividis", aspect="auto")
    figure.colorbar(image, label=f"{figure_name} (%)")
    axes.set_xticks(range(grid.shape[1]), list(grid.columns), fontsize=8.5, rotation=turn)
    axes.set_yticks(range(len(grid)), list(grid.index))
    for (y, x), value in np.ndenumerate(grid.to_numpy()):
        if not np.isnan(value):
            colour = "black" if value > middle else "white"
            text = f"{'~' if is_forecast[y, x] else ''}{value:.0f}"
            axes.text(x, y, text, ha="center", va="center", color=colour)
    return figure


def _bandwidth(frame: pd.DataFrame) -> Figure:
    figure, axes = _canvas(
        "Sensitivity of each hardware's fastest point",
        "Link bandwidth, as a multiple of the hardware's",
        "Change in step time (%)",
    )
    styles = {name: style for name, _, style in _by_hardware(frame)}
    for line in frame.attrs["sensitivities"]:
        point = frame.iloc[line["point"]]
        name, is_interconnect = point["hardware"], line["links"] == "interconnect"
        changes = 100 * (np.array(line["step_seconds"]) / point["step_seconds"] - 1)
        label = f"{point['chips']:,} {name}, {line['links']}"
        style = dict(styles[name], **{} if is_interconnect else {"ls": "--", "fillstyle": "none"})
        axes.plot(line["factors"], changes, label=label, **style)
    axes.set_xscale("log")
    factors = sorted(
        {factor for line in frame.attrs["sensitivities"] for factor in line["factors"]}
    )
    axes.set_xticks(factors, [f"{factor:g}x" for factor in factors])
    axes.minorticks_off()
    axes.grid()
    add_legend(figure, axes)
    return figure
