"""Parts of the hardware under --set and --over."""

import pytest

import hlosim
from hlosim.scenarios.settings.sources import configure, mapping_scenario

JOB = {"workload": {"transformer": {"model": "llama3-8b", "sequence": 4096, "batch": 8}}}


def hardware_with(hardware, **settings):
    given = {f"hardware.{key}": value for key, value in settings.items()}
    return configure(mapping_scenario(JOB | {"hardware": hardware}), {"settings": given}).hardware


@pytest.mark.parametrize("written", ["inline", "file"])
def test_another_base_keeps_the_hardware_s_own_figures(tmp_path, written):
    """The bandwidth equals the H100's, and must still hold over the A100's 200 Gb/s."""
    own = {"extends": "h100", "size": "2x8", "network": {"bandwidth": "400 Gb/s"}}
    (file := tmp_path / "mine.yaml").write_text(str(own))
    found = hardware_with(
        own if written == "inline" else str(file), slow_chips={1: 0.5}, extends="a100"
    )
    assert (found.preset, found.chip.matmul.bf16) == ("a100", 312e12)
    assert (found.size, found.network.bandwidth, found.slow_chips) == ((2, 8), 50e9, {1: 0.5})


@pytest.mark.parametrize(("written", "size"), [("h100:2x4", (2, 4)), ("v5p-16", (8,))])
def test_a_preset_keeps_only_its_size_under_another_base(written, size):
    found = hardware_with(written, extends="b200")
    assert (found.name, found.size, found.chip.matmul.bf16) == ("b200", size, 2250e12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extends": "h10"}, "neither a hardware preset"),
        ({"preset": "b200"}, "Set `hardware.extends`"),
        ({"size": "200000x8"}, "limit of 1,048,576 devices"),
        ({"slices": 200000}, "limit of 1,048,576 devices"),
        ({"size": "2000x8", "chip.devices": 1024}, "limit of 1,048,576 devices"),
    ],
)
def test_a_part_that_cannot_be_is_refused(settings, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        hardware_with("h100:1x8", **settings)


@pytest.mark.parametrize(
    ("ask", "more"),
    [
        (hlosim.run, {"hardware": "h100:200000x8"}),
        (hlosim.sweep, {"sweep": {"hardware": ["h100:1x8", "h100:200000x8"]}}),
        (hlosim.plan, {"plan": {"hardware": ["7x"], "chips": [2**20]}}),
    ],
)
def test_too_many_devices_are_refused_for_a_transformer_with_no_mesh(ask, more):
    with pytest.raises(hlosim.HlosimError, match="limit of 1,048,576 devices"):
        ask(JOB | more)


@pytest.mark.parametrize("key", ["matmul_efficiency", "sustained_matmul_efficiency"])
def test_a_lower_rate_never_makes_a_step_faster(key):
    over = {f"hardware.chip.{key}": [0.9, 0.83, 0.75, 0.5]}
    points = hlosim.sweep(JOB | {"hardware": "h100:1x8"}, over=over, jobs=1)
    seconds = points.step_seconds.tolist()
    assert seconds == sorted(seconds) and seconds[0] < 0.9 * seconds[-1]


@pytest.mark.parametrize(("name", "gib"), [("mi300x", 192), ("mi350x", 288), ("mi355x", 288)])
def test_amd_s_memory_is_in_gib(name, gib):
    assert hardware_with(name).chip.memory == gib * 2**30 - 16 * 2**20
