import pytest

from hlosim.hlo.ops.groups import Grid, device_groups
from support import after, expression, kept, module_of, opcodes

GLOBAL = "channel_id=1, use_global_device_ids=true, replica_groups="
IN_ORDER = ((0, 1, 2, 3),)


def chain(
    offset="multiply(me, three)",
    groups=GLOBAL + "{{0,1,2,3}}",
    base="f32[12,2] broadcast(zero), dimensions={}",
    shard="f32[3,2]",
    reducer="sum",
    table="{0,3,6,9}",
    root="",
    grid=(1, 4),
):
    whole = base.split()[0]
    body = f"""shard = {shard} parameter(0)
      data = s32[] parameter(1)
      zero = f32[] constant(0)
      two = s32[] constant(2)
      three = s32[] constant(3)
      me = s32[] convert(partition-id())
      replica = s32[] convert(replica-id())
      base = {base}
      cell = s32[1] dynamic-slice(s32[4] constant({table}), me), dynamic_slice_sizes={{1}}
      offset = s32[] {offset}
      placed = {whole} dynamic-update-slice(base, shard, offset, data)
      whole = {whole} all-reduce(placed), {groups}, to_apply={reducer}
      {root}"""
    return module_of(body, replicas=grid[0], partitions=grid[1])


def gathered(grid=(1, 4), **options):
    """The groups of the all-gather that the chain becomes, or the reason why it stays."""
    module = chain(grid=grid, **options)
    result = (kept if None not in grid and "..." not in str(module) else after)(
        module, "dus-to-all-gather"
    )
    if result.entry.root.opcode == "all-reduce":
        return result.notes[0]
    assert expression(result.entry.root) == "all-gather(shard)"
    return device_groups(result.entry.root, Grid(*grid)).rows


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({}, IN_ORDER),
        ({"offset": "reshape(cell)", "table": "{9,0,3,6}"}, ((1, 2, 3, 0),)),
        ({"offset": "reshape(cell)", "table": "{-1,3,6,50}"}, IN_ORDER),
        ({"offset": "multiply(subtract(three, me), three)"}, ((3, 2, 1, 0),)),
        ({"base": "f32[12,2] convert(s32[12,2] reshape(s32[24] constant({" + "0," * 23 + "0})))"}, IN_ORDER),
        ({"offset": "multiply(replica, three)", "groups": "replica_groups={}", "grid": (4, 1)}, IN_ORDER),
        (
            {"offset": "multiply(remainder(me, two), three)", "groups": GLOBAL + "{{0,1},{2,3}}", "base": "f32[6,2] broadcast(zero), dimensions={}"},
            ((0, 1), (2, 3)),
        ),
        (  # the original mode cannot list partitions before replicas
            {"offset": "multiply(add(multiply(me, two), replica), three)", "groups": "channel_id=1, replica_groups={{0,1}}", "grid": (2, 2)},
            ((0, 2, 1, 3),),
        ),
    ],
)  # fmt: skip
def test_fires(options, groups):
    assert gathered(**options) == groups


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"reducer": "largest"}, "reducer"),
        ({"base": "f32[12,2] parameter(2)"}, "not known to be zero"),
        ({"base": "f32[12,2] constant({...})"}, "not known to be zero"),
        ({"shard": "f32[3,1]"}, "more than one dimension"),
        ({"shard": "f32[2,2]"}, "4 shards of 2"),
        ({"offset": "multiply(data, three)"}, "depends on more"),
        ({"offset": "reshape(cell)", "table": "{...}"}, "depends on more"),
        ({"offset": "copy(me)"}, "exactly once"),
        ({"offset": "multiply(replica, three)"}, "exactly once"),
        ({"groups": GLOBAL + "{{0,1},{2,3}}", "base": "f32[6,2] broadcast(zero), dimensions={}"}, "exactly once"),
        ({"groups": "replica_groups={}", "grid": (None, None)}, "device count is unknown"),
    ],
)  # fmt: skip
def test_must_not_fire(options, reason):
    assert reason in gathered(**options)


def test_a_dus_with_other_users_stays():
    result = after(chain(root="ROOT r = tuple(whole, placed)"), "dus-to-all-gather")
    assert (opcodes(result)["all-gather"], opcodes(result)["dynamic-update-slice"]) == (1, 1)


def padded(lines, before=""):
    body = f"""shard = f32[3] parameter(0)
      data = pred[] parameter(1)
      zero = f32[] constant(0)
      second = pred[] convert(replica-id())
      front = pad(shard, zero), padding=0_3
      back = pad(shard, zero), padding=3_0
      {lines}
      whole = f32[6] all-reduce(placed), to_apply=sum"""
    result = kept(module_of(body, before, replicas=2), "dus-to-all-gather")
    root = result.entry.root
    return device_groups(root, Grid(2)).rows if root.opcode == "all-gather" else result.notes[0]


BRANCHES = "".join(
    f"{name} {{ p = f32[3] parameter(0)\n r = pad(p, f32[] constant(0)), padding={padding} }}\n"
    for name, padding in (("first_half", "0_3"), ("second_half", "3_0"))
)
CHOICE = "placed = conditional(second, shard, {}), true_computation=second_half, false_computation=first_half"
SLIDE = "wide = pad(shard, {}), padding=3_3\n at = multiply(replica-id(), u32[] constant({}))\n placed = dynamic-slice(wide, at), dynamic_slice_sizes={{6}}"
SELECT = "which = pred[6] broadcast({}), dimensions={{}}\n placed = select(which, back, front)"


@pytest.mark.parametrize(
    ("lines", "groups"),
    [
        (SELECT.format("second"), ((0, 1),)),
        (CHOICE.format("shard"), ((0, 1),)),
        (SLIDE.format("zero", 3), ((1, 0),)),
    ],
)
def test_a_pad_that_each_device_shifts_or_chooses_fires(lines, groups):
    assert padded(lines, BRANCHES) == groups


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("placed = pad(shard, zero), padding=0_3", "exactly once"),
        ("placed = pad(shard, zero), padding=0_1_1", "cuts or spreads"),
        (SELECT.format("data"), "depends on more"),
        (CHOICE.format("negate(shard)"), "different shards"),
        (SLIDE.format("f32[] constant(1)", 3), "not known to be zero"),
        (SLIDE.format("zero", 2), "exactly once"),
    ],
)
def test_other_pads_must_not(lines, reason):
    assert reason in padded(lines, BRANCHES)
