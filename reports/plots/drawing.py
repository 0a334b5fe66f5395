"""The look that all plots share, and how they become files."""

import io
import textwrap
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from hlosim.reports.text import printable

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#555555")  # after Okabe and Ito
LIMIT_COLOUR = "#D55E00"
BUDGET_STYLE: dict[str, Any] = {"color": "#882255", "linestyle": "-.", "linewidth": 1.3}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names are text, whatever dollar signs they hold
    "svg.hashsalt": "hlosim",  # equal input gives equal bytes
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "grid.alpha": 0.25,
}


def titled_figure(title: str, size: tuple[float, float] = (8, 5)) -> Figure:
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(textwrap.fill(title, int(9.4 * size[0])), x=0.02, ha="left", fontweight="bold")
    return figure


def label_point(
    axes: Axes, text: str, point: tuple[float, float], offset: tuple[float, float], **style: Any
) -> None:
    style = {"fontsize": 8.5, **style}
    axes.annotate(text, point, xytext=offset, textcoords="offset points", **style)


def render(name: str, draw: Callable[[], Figure]) -> dict[str, bytes]:
    """Draw a figure, and return it as the files `name.png` and `name.svg`."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw()
        for text in figure.findobj(Text):  # a name may hold characters that XML forbids
            text.set_text(printable(text.get_text()))
        for suffix in ("png", "svg"):
            figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150, metadata={"Date": None})
            files[f"{name}.{suffix}"] = buffer.getvalue()
    return files
