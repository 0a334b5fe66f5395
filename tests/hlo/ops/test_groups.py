import pytest

import hlosim
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.groups import Grid, device_groups, listed_groups
from support import module_of


def collective(text):
    return module_of(f"x = f32[1] parameter(0)\n y = f32[1] {text}").entry.root


@pytest.mark.parametrize(
    ("spelling", "rows"),
    [
        ("{{0,2},{1,3}}", [[0, 2], [1, 3]]),
        ("[2,2]<=[4]", [[0, 1], [2, 3]]),
        ("[4,2]<=[2,4]T(1,0)", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("mesh['x'=2,'y'=4] {'x'}", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("mesh['x'=2,'y'=4] {'y','x'}", [[0, 4, 1, 5, 2, 6, 3, 7]]),
        ("mesh['x'=2,'y'=4] {'y':(1)2}", [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ("mesh['x'=2,'y'=2], device_ids=(3,1,2,0) {'y'}", [[3, 1], [2, 0]]),
        ("mesh['x'=2,'y'=4], device_ids=([4,2]T(1,0)) {'y'}", [[0, 2, 4, 6], [1, 3, 5, 7]]),
    ],
)
def test_spellings(spelling, rows):
    found = listed_groups(collective(f"all-reduce(x), replica_groups={spelling}, to_apply=sum"))
    assert list(map(list, found)) == rows


@pytest.mark.parametrize(
    ("text", "devices"),
    [
        ("all-reduce(x), replica_groups={{1,0}}", ((2, 0), (3, 1))),
        ("all-reduce(x), replica_groups={}", ((0, 2), (1, 3))),
        ("all-to-all(x), channel_id=0, replica_groups={{1,0}}", ((1, 0), (3, 2))),
        ("collective-permute(x), channel_id=1, source_target_pairs={{0,1}}", ((0, 1), (2, 3))),
        ("all-reduce(x), channel_id=1, replica_groups={{1,0}}", ((2, 3, 0, 1),)),
        (
            "all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups={{3,0},{1,2}}",
            ((1, 2), (3, 0)),
        ),
    ],
)
def test_modes_on_two_replicas_of_two_partitions(text, devices):
    assert device_groups(collective(text), Grid(2, 2)).rows == devices


@pytest.mark.parametrize(
    ("operation", "header", "grid"),
    [
        ("f32[4] all-gather(x), dimensions={0}", "", Grid(4, 1)),
        ("f32[1] all-reduce(x), replica_groups={{0,1},{2,3}}", "", Grid(4, 1)),
        ("f32[1] all-to-all(x), dimensions={0}, channel_id=1, replica_groups={{0},{1}}", "", Grid(1, 2)),
        ("f32[1] all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups=[1,8]<=[8]", "replica_count=2", Grid(2, 4)),
        ("f32[1] all-reduce(x)", "", None),
        ("f32[1] negate(x)", "", Grid(1, 1)),
    ],
)  # fmt: skip
def test_counts_are_inferred(operation, header, grid):
    module = module_of(f"x = f32[1] parameter(0)\n y = {operation}", header=header)
    assert count_devices(module).known_grid == grid


def test_a_count_that_is_no_count_is_refused():
    with pytest.raises(hlosim.HlosimError, match="replicas must be a whole number"):
        module_of("x = f32[1] parameter(0)", replicas=0)
