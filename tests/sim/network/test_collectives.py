"""Closed forms, for 1 GB on links of 1 GB/s."""

import numpy as np
import pytest

import hlosim
from hlosim.sim.hardware.files import load_hardware, preset_names
from hlosim.sim.simulation import Options, cost_model
from support import corpus, facts, loaded, module_of, round_hardware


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
        ("switch", "4x8", "collective-broadcast", 1 / 8 / 0.1),  # over all eight NICs of a host
        ("switch", "4x8", "collective-reduce", 1 / 8 / 0.1),
        ("switch", "4x1", "collective-broadcast", 1 / 0.1),
        ("switch", "1x8", "collective-reduce", 1),
        ("torus", "8x1", "collective-reduce", 1),
    ],
)
def test_one_group_of_all_devices(topology, size, kind, expected):
    assert seconds(topology, size, kind) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("group", "nics"), [([0, 8, 1, 9, 2, 10, 3, 11], 4), ([0, 1, 2, 3, 8, 9], 2), ([8, 0, 1], 1)]
)
def test_a_broadcast_has_the_nics_of_the_host_with_fewest_members(group, nics):
    assert seconds("switch", "2x8", "collective-broadcast", [group]) == pytest.approx(10 / nics)


def test_a_broadcast_in_a_full_mesh_uses_every_link():
    alone, among_all = (
        hlosim.collective_seconds("mi300x:1x8", "collective-broadcast", 1e11, [range(size)])
        for size in (2, 8)
    )
    assert alone / among_all == pytest.approx(7, rel=0.01)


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


@pytest.fixture
def custom(tmp_path):
    def seconds(topology, size, changes, kind, groups=None, size_bytes=1e9):
        (path := tmp_path / "custom.yaml").write_text(
            f"extends: {round_hardware(topology)}\n{changes}"
        )
        return hlosim.collective_seconds(f"{path}:{size}", kind, size_bytes, groups)

    return seconds


NVLS = "interconnect: {in_switch: {relative_bandwidth: 1}}"
SPINE = "network: {oversubscription: 4, domains_per_leaf: 2, rails: true}"
IN_ORDER = "placement: " + str([[x, 0] for x in range(8)])


@pytest.mark.parametrize(
    ("topology", "size", "changes", "kind", "groups", "expected"),
    [
        ("torus", "8x1", "interconnect: {bidirectional: false}", "all-gather", None, 7 / 8),
        ("torus", "4x4,algorithm=axis-by-axis", "", "all-gather", None, (3 / 16 + 3 / 4) / 2),
        ("torus", "8x1", IN_ORDER, "all-gather", [[0, 2, 4, 6]], 3 / 4 / 2),
        ("torus", "8x1", IN_ORDER, "all-gather", [[0, 2, 4, 6], [1, 3, 5, 7]], 3 / 4),  # strided groups share
        ("mesh", "4x4", "", "collective-permute", [[0, 15]], 1 / 2),  # two paths
        ("mesh", "4x4", "placement: [[0, 0], [0, 3]]\ninterconnect: {hop_latency: 1 s}", "collective-permute", [[0, 1]], 3 + 1),
        ("torus", "4x1,slices=2", "", "all-gather", None, 1 / 2 / 4 / 0.1),
        ("torus", "4x1", "chip: {devices: 2}", "all-gather", None, 3 / 4 / 2),  # once for each chip
        ("torus", "4x1", "chip: {devices: 2}", "all-gather", [[0, 2, 4, 6], [1, 3, 5, 7]], 3 / 4),
        ("switch", "1x8", "interconnect: {topology: full-mesh}", "all-gather", None, 1 / 8),
        ("switch", "1x8", "interconnect: {topology: full-mesh}", "all-gather", [[0, 1]], 1 / 2),
        ("switch", "1x4", "interconnect: {copy_bandwidth: 2 GB/s}", "all-gather", None, 3 / 4 + 1 / 8),
        ("switch", "1x8", NVLS, "all-reduce", None, 9 / 8),
        ("switch", "1x2", NVLS, "all-reduce", None, 1),  # the ring is cheaper
        ("switch", "1x2,algorithm=in-switch", NVLS, "all-reduce", None, 3 / 2),
        ("switch", "4x2,algorithm=ring", "", "all-reduce", None, 2 * 7 / 8 / 2 / 0.1),
        ("switch", "4x2,algorithm=tree", "", "all-reduce", None, 2 / 2 / 0.1),
        ("switch", "4x2", "algorithms: {all-gather: [ring]}", "all-gather", None, 7 / 8 / 2 / 0.1),
        ("switch", "4x2", "interconnect: {max_chips: 72, spans_hosts: true}", "all-gather", None, 7 / 8),
        ("switch", "2x1", "network: {pair_efficiency: 0.5}", "collective-permute", None, 1 / 0.05),
        ("switch", "4x2", "network: {message_time: 0.1 s}", "all-to-all", None, 3 / 4 / 0.1 + 5 * 0.1),
        ("switch", "4x2", SPINE, "collective-permute", [[0, 2]], 1 / 0.1),  # on one rail of one leaf
        ("switch", "4x2", SPINE, "collective-permute", [[0, 3]], 2 / 0.1),  # to another rail
        ("switch", "4x2", SPINE, "collective-permute", [[0, 4], [2, 6]], 4 / 0.1),
        ("switch", "4x2", SPINE, "all-to-all", None, 4 * (1 / 2) / 0.1),
        ("switch", "4x2", SPINE, "all-gather", None, 2 * 3 / 8 / 0.1),  # a ring leaves each leaf once
    ],
)  # fmt: skip
def test_algorithms_and_wiring(custom, topology, size, changes, kind, groups, expected):
    assert custom(topology, size, changes, kind, groups) == pytest.approx(expected)


@pytest.mark.parametrize(
    "places", ["[[0, 0]]", "[[0, 0], [0, 0]]", "[[0, 0], [0, 4]]", "[[0], [1]]"]
)
def test_a_bad_placement(custom, places):
    with pytest.raises(hlosim.HlosimError, match="must list 2 different places within 4x4"):
        custom("mesh", "4x4", f"placement: {places}", "all-gather", [[0, 1]])


@pytest.mark.parametrize("size", ["5x1", "6x1", "4x3"])
@pytest.mark.parametrize("topology", ["torus", "mesh"])
def test_an_all_to_all_crosses_the_narrowest_cut(topology, size):
    length = int(size[0])
    crossing = length**2 // 4 / length / (2 if topology == "torus" else 1)
    assert seconds(topology, size, "all-to-all") == pytest.approx(crossing)


def test_a_tree_s_latency_grows_with_the_logarithm_of_the_hosts(custom):
    slow = "network: {hop_latency: 1 ms}"
    assert custom("switch", "64x1", slow, "all-reduce", size_bytes=0) == pytest.approx(2 * 6e-3)
    assert custom(
        "switch", "64x1,algorithm=ring", slow, "all-reduce", size_bytes=0
    ) == pytest.approx(2 * 63e-3)


@pytest.mark.parametrize(
    ("hardware", "elements", "algorithm"),
    [
        ("h100:1x8", 1024, "ring low-latency"),
        ("h100:1x8", 2**28, "in-switch"),
        ("a100:1x8", 2**28, "ring bulk"),
        ("h100:1x8,algorithm=ring,protocol=bulk", 1024, "ring bulk"),
        ("h100:64x8", 1024, "tree low-latency"),
        ("v5p:4x4x4", 2**28, "multi-axis"),
        ("v5e:2x4,slices=2", 2**28, "hierarchical"),
        ("7x:2x2x1", 2**28, "multi-axis"),
    ],
)
def test_the_result_names_the_algorithm_and_the_engine_agrees_with_its_cost(
    hardware, elements, algorithm
):
    module = module_of(
        f"x = f32[{elements}] parameter(0)\n r = f32[{elements}] all-reduce(x), to_apply=sum"
    )
    result = hlosim.simulate(module, hardware)
    assert result.collectives["all-reduce"].algorithms == [algorithm]
    assert result.exposed_communication_seconds == pytest.approx(
        hlosim.collective_seconds(hardware, "all-reduce", 4 * elements)
    )


@pytest.mark.parametrize(
    ("hardware", "devices", "label"),
    [
        ("7x", 128, "7x:4x4x4"),
        ("v5litepod-16", 16, "v5e:4x4"),
        ("v5p-128", 64, "v5p:4x4x4"),
        ("v3-32", 32, "v3:4x4"),
        ("gb300", 72, "gb300:1x72"),
        ("A100-40GB", 16, "a100-40gb:2x8"),
        ("mi350x", 8, "mi350x:1x8"),
        ("gb200", 128, "gb200:2x64"),
        ("gb200:18x4", 72, "gb200:1x72"),
        ("MI300X", 16, "mi300x:2x8"),
        ("v6e", 512, "v6e:16x16,slices=2"),
    ],
)
def test_sizes(hardware, devices, label):
    assert (
        hlosim.simulate(module_of("x = f32[] parameter(0)", replicas=devices), hardware).hardware
        == label
    )


def test_every_chip_has_a_preset():
    assert preset_names() == sorted(
        [
            *("v3", "v4", "v5e", "v5p", "v6e", "7x", "a100", "a100-40gb", "h100", "h200", "b200"),
            *("b300", "gb200", "gb300", "mi300x", "mi350x", "mi355x"),
        ]
    )


@pytest.mark.parametrize("path", corpus("tpu/*.hlo.gz"))
def test_devices_are_placed_as_jax_placed_them(path):
    cluster = cost_model(
        loaded(path), load_hardware(path.name.split(".")[0].rpartition("_")[2]), Options(), []
    ).cluster
    ours = np.unravel_index(cluster.placement % cluster.fabric.chips, cluster.fabric.shape)
    assert np.transpose(ours).tolist() == [
        each[: len(ours)] for each in facts(path)["partition_coords"]
    ]
