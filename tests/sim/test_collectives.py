"""Closed forms, for 1 GB on links of 1 GB/s."""

import pytest

import hlosim
from support import round_hardware


def seconds(topology, size, kind, groups=None):
    return hlosim.collective_seconds(round_hardware(topology, size), kind, 1e9, groups)


@pytest.mark.parametrize(
    ("topology", "size", "kind", "expected"),
    [
        ("switch", "1x8", "all-gather", 7 / 8),
        ("switch", "1x8", "reduce-scatter", 7 / 8),
        ("switch", "1x8", "all-reduce", 2 * 7 / 8),
        ("switch", "1x8", "all-to-all", 7 / 8),
        ("switch", "1x8", "collective-permute", 1),
        ("switch", "1x8", "collective-broadcast", 1),
        ("switch", "1x1", "all-reduce", 0),
        ("torus", "8x1", "all-gather", 7 / 8 / 2),  # both ways round
        ("torus", "8x1", "all-reduce", 7 / 8),
        ("torus", "8x1", "all-to-all", 1),  # 16 pieces of 1/8 cross two links each way
        ("torus", "4x4", "all-gather", 15 / 16 / 4),  # four links into each chip
        ("torus", "4x4", "all-reduce", 15 / 16 / 2),
        ("mesh", "8x1", "all-gather", 7 / 8),  # an end has one link
        ("mesh", "8x1", "all-to-all", 2),
        ("switch", "2x8", "all-gather", max(7 / 8, 1 / 2 / 8 / 0.1)),
        ("switch", "4x2", "all-gather", 3 / 4 / 2 / 0.1),  # two NICs bring in three quarters
        ("switch", "2x8", "all-to-all", 1 / 2 / 0.1),
    ],
)
def test_one_group_of_all_devices(topology, size, kind, expected):
    assert seconds(topology, size, kind) == pytest.approx(expected)


def test_groups_on_separate_links_do_not_slow_each_other():
    rows = [range(first, first + 4) for first in range(0, 16, 4)]
    assert seconds("torus", "4x4", "all-gather", rows) == pytest.approx(3 / 4 / 2)


def test_latency_is_paid_for_each_hop(tmp_path):
    (path := tmp_path / "far.yaml").write_text(
        f"extends: {round_hardware('torus')}\ninterconnect: {{hop_latency: 1 us, launch: 5 us}}"
    )
    assert hlosim.collective_seconds(f"{path}:8x1", "all-gather", 8) == pytest.approx(9e-6, 1e-3)


@pytest.mark.parametrize(
    ("hardware", "kind", "groups", "message"),
    [
        ("h100:1x8", "all_gather", None, "Did you mean `all-gather`"),
        ("h100", "all-gather", None, "hardware with a size"),
        ("h100:1x2", "all-gather", [[0, 1, 2]], "3 devices, but h100:1x2 has 2"),
        ("h100:1x8", "all-gather", [[0, 1], [1, 2]], "listed twice"),
        ("v5p:4x4", "all-gather", None, "3 axes"),
        ("h10:1x8", "all-gather", None, "Did you mean `h100`"),
    ],
)
def test_bad_arguments(hardware, kind, groups, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        hlosim.collective_seconds(hardware, kind, 1e6, groups)
