"""The look that all plots share, and how they become files."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from hlosim.reports.plots.labels import place_labels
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
    "figure.figsize": (7, 4.8),
}
_NARROW_INCHES = 4
_NARROW_STYLE: dict[Any, Any] = {"figure.figsize": (_NARROW_INCHES, 4.8), "font.size": 9}
_CHARACTERS_PER_INCH, _KEY_CHARACTERS = 13, 6


class Plot(NamedTuple):
    name: str
    title: str
    png: bytes
    svg: bytes
    narrow_svg: bytes
    """The same, laid out for a phone. Only the page has this."""


def is_narrow() -> bool:
    """Say whether the figure that is being drawn is the one for a phone."""
    return bool(matplotlib.rcParams["figure.figsize"][0] == _NARROW_INCHES)


def titled_figure(title: str, size: tuple[float, float] = (7, 4.8)) -> Figure:
    width, height = (_NARROW_INCHES, size[1]) if is_narrow() else size
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(textwrap.fill(title, int(9.4 * width)), x=0.02, ha="left", fontweight="bold")
    return figure


def add_legend(figure: Figure, axes: Axes) -> None:
    """Put the legend below the plot, in as many columns as fit, and make room for its lines."""
    handles, names = axes.get_legend_handles_labels()
    room = int(_CHARACTERS_PER_INCH * figure.get_figwidth())
    columns = min(max(room // (max(map(len, names), default=0) + _KEY_CHARACTERS), 1), 4)
    names = [textwrap.fill(name, room - _KEY_CHARACTERS) for name in names]
    lines = sum(name.count("\n") + 1 for name in names) / columns
    figure.set_figheight(figure.get_figheight() + 0.2 * max(lines - 2, 0))
    figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1)


def laid_out(draw: Callable[[], Figure], for_a_phone: bool = False) -> Figure:
    """Draw a figure, and fix the place of everything in it."""
    with _styled(for_a_phone):
        figure = draw()
        room = int(_CHARACTERS_PER_INCH * (figure.get_figwidth() - 1))
        for axes in figure.axes:
            axes.set_xlabel(textwrap.fill(axes.get_xlabel(), room))
            remark = textwrap.fill(axes.get_title("left"), room)
            axes.set_title(remark, loc="left", fontsize=9, color="#555")
        for text in figure.findobj(Text):  # a name may hold characters that XML forbids
            text.set_text(printable(text.get_text()))
        FigureCanvasAgg(figure)  # which keeps one renderer for all the measuring
        figure.draw_without_rendering()
        figure.set_layout_engine(None)
        place_labels(figure)
    return figure


def render(name: str, draw: Callable[[], Figure]) -> Plot:
    wide, narrow = laid_out(draw), laid_out(draw, for_a_phone=True)
    title = " ".join(wide.get_suptitle().split())
    return Plot(name, title, _saved(wide, "png"), _saved(wide, "svg"), _saved(narrow, "svg"))


def _saved(figure: Figure, suffix: str) -> bytes:
    with _styled():
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=170, metadata={"Date": None})
    return buffer.getvalue()


@contextmanager
def _styled(for_a_phone: bool = False) -> Iterator[None]:
    style = _STYLE | (_NARROW_STYLE if for_a_phone else {})
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
