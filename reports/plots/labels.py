"""Labels that keep clear of each other. They are placed once the figure has been laid out."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

_MOVABLE = "_movable"  # the underscore keeps it out of the legend
_GAPS = (7, 12, 20, 30)
"""How far from its point a label may be, in typographic points. Past the first it gets a line."""
_SIDES = ((1, 1), (1, -1), (-1, 1), (-1, -1), (0, 1), (0, -1), (1, 0), (-1, 0))
_MARKER_POINTS = 9
_SAME_PIXELS = 1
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
        if not labels:
            continue
        markers, half = _markers(axes), _MARKER_POINTS / 2 * figure.dpi / 72
        taken = [Bbox([marker - half, marker + half]) for marker in markers]
        for label in labels:
            if box := _place(label, axes, markers, taken):
                taken.append(box)
            else:
                label.remove()


def _markers(axes: Axes) -> NDArray[Any]:
    series: list[Any] = [line.get_xydata() for line in axes.lines if line.get_marker() != "None"]
    series += [each.get_offsets() for each in axes.collections]
    return np.unique(axes.transData.transform(np.concatenate(series)), axis=0)


def _place(label: Annotation, axes: Axes, markers: NDArray[Any], taken: list[Bbox]) -> Bbox | None:
    """Move a label to a free place that is nearer to its point than to any other, if there is one.

    Return what it covers there.
    """
    assert label.arrow_patch
    own = axes.transData.transform(label.xy)
    for gap, (across, up) in product(_GAPS, _SIDES):
        label.set_position((gap * across, gap * up))
        label.set_horizontalalignment(("right", "center", "left")[across + 1])
        label.set_verticalalignment(("top", "center", "bottom")[up + 1])
        label.get_window_extent()  # which also moves it
        box = Text.get_window_extent(label).padded(2)  # without its line
        if box.count_overlaps(taken) or not all(axes.bbox.contains(*at) for at in box.get_points()):
            continue
        places = np.vstack([own, markers])
        to_own, *to_all = np.hypot(*(places - np.clip(places, box.min, box.max)).T)
        if to_own <= np.nanmin(to_all) + _SAME_PIXELS:
            label.arrow_patch.set_visible(gap > _GAPS[0])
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
