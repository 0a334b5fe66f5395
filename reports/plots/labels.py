"""Labels that keep clear of each other. They are placed once the figure has been laid out."""

from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

_MOVABLE = "_movable"  # the underscore keeps it out of the legend
_GAPS = (7, 16, 28)
"""How far from its point a label may be, in typographic points."""
_SIDES = ((1, 1), (1, -1), (-1, 1), (-1, -1), (0, 1), (0, -1), (1, 0), (-1, 0))
_MARKER_POINTS = 9
BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
"""What keeps a label legible where a line runs under it."""


def label_point(axes: Axes, text: str, point: tuple[float, float], **style: Any) -> None:
    """Label a point. Earlier labels get the better places, and one with no room is left out."""
    line = {"arrowstyle": "-", "linewidth": 0.5, "color": "#777", "shrinkA": 0, "shrinkB": 3}
    style = {"fontsize": 8.5, "textcoords": "offset points", "arrowprops": line, **style}
    style["bbox"] = BACKING
    axes.annotate(text, point, (0, 0), label=_MOVABLE, in_layout=False, zorder=6, **style)


def place_labels(figure: Figure) -> None:
    for axes in figure.axes:
        _thin_ticks(axes)
        labels = [x for x in axes.texts if isinstance(x, Annotation) and x.get_label() == _MOVABLE]
        taken = list(_markers(axes)) if labels else []
        for label in labels:
            if box := _place(label, axes, taken):
                taken.append(box)
            else:
                label.remove()


def _markers(axes: Axes) -> Iterator[Bbox]:
    size = _MARKER_POINTS * axes.figure.dpi / 72
    series: list[Any] = [line.get_xydata() for line in axes.lines if line.get_marker() != "None"]
    series += [each.get_offsets() for each in axes.collections]
    for x, y in {tuple(place) for points in series for place in axes.transData.transform(points)}:
        yield Bbox.from_bounds(x - size / 2, y - size / 2, size, size)


def _place(label: Annotation, axes: Axes, taken: list[Bbox]) -> Bbox | None:
    """Move a label to the nearest free place inside its axes, and return what it covers there."""
    assert label.arrow_patch
    for gap in _GAPS:
        for across, up in _SIDES:
            label.set_position((gap * across, gap * up))
            label.set_horizontalalignment(("right", "center", "left")[across + 1])
            label.set_verticalalignment(("top", "center", "bottom")[up + 1])
            label.get_window_extent()  # which also moves it
            box = Text.get_window_extent(label).padded(2)  # without its line
            is_inside = all(axes.bbox.contains(x, y) for x, y in box.get_points())
            if is_inside and not box.count_overlaps(taken):
                # Its own marker is one neighbour. With others near, only a line says whose it is.
                near = box.padded(gap * axes.figure.dpi / 72).count_overlaps(taken)
                label.arrow_patch.set_visible(gap > _GAPS[0] or near > 1)
                return box
    return None


def _thin_ticks(axes: Axes) -> None:
    """Hide each label of the horizontal axis that would run into the one before."""
    last = None
    for label in axes.get_xticklabels():
        box = label.get_window_extent().padded(2)
        if last and last.overlaps(box):
            label.set_visible(False)
        elif label.get_text() and axes.bbox.containsx((box.x0 + box.x1) / 2):
            last = box
