from itertools import combinations

import pytest
from matplotlib.text import Text

import hlosim
from hlosim.reports.plots.drawing import laid_out
from hlosim.reports.plots.trade_off import trade_off_figure
from support import SAMPLES

CHIPS = ["a100", "h100", "h200", "b200", "v5e", "v5p", "v6e"]


@pytest.mark.parametrize("for_a_phone", [False, True])
def test_no_text_of_a_sweep_over_hardware_overprints_or_is_cut_off(for_a_phone):
    scenario = {"workload": {"hlo": SAMPLES / "two-gathers.hlo"}, "sweep": {"hardware": CHIPS}}
    sweep = hlosim.sweep(scenario, jobs=1).answer
    figure = laid_out(lambda: trade_off_figure(sweep), for_a_phone)
    labels = [text for axes in figure.axes for text in axes.texts]
    assert {name for label in labels for name in label.get_text().split(", ")} == set(CHIPS)
    texts = [*labels, *figure.legends[0].texts, *figure.texts, figure.axes[0].xaxis.label]
    boxes = [Text.get_window_extent(text) for text in texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
