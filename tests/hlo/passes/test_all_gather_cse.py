import json

import pytest

import hlosim
from hlosim.scenarios.studies.inspection import inspect_module
from support import DATA, SHARED, after, corpus, loaded, module_of, named, needs_data, opcodes

GLOBAL = "channel_id=1, use_global_device_ids=true"
GATHER = f"f32[8,8] all-gather(w), dimensions={{0}}, {GLOBAL}, replica_groups={{{{0,1}},{{2,3}}}}"


def pair(first=GATHER, second=GATHER, setup="", header=""):
    """The two are at a distance of 2."""
    body = f"""w = f32[4,8] parameter(0)
      {setup}
      g1 = {first}
      a = negate(g1)
      b = negate(a)
      c = negate(b)
      g2 = {second}
      ROOT r = tuple(c, g2)"""
    return module_of(body, header=header, partitions=4)


def merges(module, options=""):
    return "g2" not in {
        each.name for each in after(module, f"all-gather-cse:{options}").instructions()
    }


@pytest.mark.parametrize("header", ["", "is_scheduled=true"])
def test_both_sides_of_the_threshold(header):
    assert not merges(pair(header=header), "distance_threshold=1")
    assert merges(pair(header=header), "distance_threshold=2")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("channel_id=1", "channel_id=0", True),
        ("{{0,1},{2,3}}", "[2,2]<=[4]", True),
        ("{{0,1},{2,3}}", "{{2,3},{0,1}}", True),
        ("f32[8,8]", "f32[8,8]{1,0}", True),
        ("(w)", '(w), metadata={op_name="x"}, sharding={replicated}', True),
        ("{{0,1},{2,3}}", "{{1,0},{2,3}}", False),
        ("{{0,1},{2,3}}", "{{0,2},{1,3}}", False),
        ("f32[8,8]", "f32[8,8]{0,1}", False),
        ("(w)", '(w), backend_config={"a":1}', False),
        ("(w)", "(w), constrain_layout=true", False),
        ("(w)", "(w), control-predecessors={a}", False),
        ("(w)", "(negate(w))", False),
    ],
)
def test_what_counts_as_equal(old, new, expected):
    assert merges(pair(second=GATHER.replace(old, new))) is expected


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("f32[1,4,8] reshape(w)", True),
        ("f32[1,4,8] bitcast(w)", True),
        ("f32[1,4,8]{1,2,0} bitcast(w)", False),
        ("f32[1,8,4] reshape(w)", False),
    ],
)
def test_only_views_that_add_unit_dimensions_in_order_are_skipped(view, expected):
    gather = GATHER.replace("f32[8,8]", "f32[2" + view[5:10])
    setup = f"u = {view}\n v = {view}"
    assert (
        merges(pair(gather.replace("(w)", "(u)"), gather.replace("(w)", "(v)"), setup)) is expected
    )


def test_a_row_and_a_column_that_gather_to_one_shape_differ():
    module = module_of("""w = f32[8] parameter(0)
      g1 = f32[8,8] all-gather(f32[1,8] reshape(w)), dimensions={0}
      g2 = f32[8,8] all-gather(f32[8,1] reshape(w)), dimensions={1}
      ROOT r = add(g1, g2)""")
    assert not merges(module)


@pytest.mark.parametrize(
    ("option", "of_replicas", "of_partitions"),
    [("", True, True), ("for_replicas=true", True, False), ("for_replicas=false", False, True)],
)
def test_for_replicas(option, of_replicas, of_partitions):
    plain = "f32[4,8] all-gather(w), dimensions={0}"
    assert (merges(pair(plain, plain), option), merges(pair(), option)) == (
        of_replicas,
        of_partitions,
    )


def test_permutes_merge_at_any_distance_if_their_pairs_agree():
    permute = "f32[4,8] collective-permute(w), channel_id=1, source_target_pairs={{0,1}}"
    assert merges(pair(permute, permute), "distance_threshold=0")
    assert not merges(pair(permute, permute.replace("0,1", "1,0")))


def test_a_distant_gather_becomes_the_one_that_later_ones_join():
    module = module_of(
        f"""w = f32[4,8] parameter(0)
        g1 = {GATHER}
        far = negate(negate(negate(negate(g1))))
        g2 = {GATHER}
        near = add(far, g2)
        g3 = {GATHER}
        ROOT r = add(near, g3)"""
    )
    result = after(module, "all-gather-cse:distance_threshold=0")
    assert [each.name for each in result.entry.root.operands] == ["near", "g2"]
    assert opcodes(result)["all-gather"] == 2


def test_the_root_is_a_use():
    module = module_of(
        f"w = f32[4,8] parameter(0)\n g1 = {GATHER}\n n = negate(g1)\n ROOT g2 = {GATHER}"
    )
    assert after(module, "all-gather-cse").entry.root.name == "g1"


def test_the_old_height_rule_counts_each_user():
    module = module_of(
        f"""w = f32[4,8] parameter(0)
        g1 = {GATHER}
        a = negate(g1)
        b = negate(a)
        c = negate(a)
        g2 = {GATHER}
        ROOT r = tuple(b, c, g2)"""
    )
    assert merges(module, "distance_threshold=1")  # `a` is at height 2, and g2 at 1
    assert not merges(module, "distance_threshold=1,height_rule=per-user")  # `a` is at 3
    assert merges(module, "distance_threshold=2,height_rule=per-user")


def disguise(name, offset="multiply(remainder(partition-id(), two), four)", reducer="sum", fill=0):
    setup = f"""{name}_fill = f32[] constant({fill})
      {name}_base = f32[8,8] broadcast({name}_fill), dimensions={{}}
      {name} = f32[8,8] dynamic-update-slice({name}_base, w, {offset}, two)
    """
    groups = "replica_groups={{0,1},{2,3}}"
    return setup, f"f32[8,8] all-reduce({name}), {GLOBAL}, {groups}, to_apply={reducer}"


NUMBERS = "two = u32[] constant(2)\n four = u32[] constant(4)\n"


def test_a_proven_chain_merges_with_a_gather_and_with_another_chain():
    (one, first), (other, second) = disguise("p"), disguise("q")
    assert merges(pair(GATHER, first, NUMBERS + one))
    assert merges(pair(first, GATHER, NUMBERS + one))
    assert merges(pair(first, second, NUMBERS + one + other))


@pytest.mark.parametrize(
    "change", [{"fill": 1}, {"reducer": "largest"}, {"offset": "partition-id()"}]
)
def test_an_unproven_chain_does_not(change):
    setup, chain = disguise("p", **change)
    assert not merges(pair(GATHER, chain, NUMBERS + setup))


def test_reducers_are_compared_by_structure():
    (one, first), (other, second) = disguise("p"), disguise("q", reducer="largest")
    module = pair(first, second, NUMBERS + one + other)
    named(module, "g2").callee("to_apply").root.opcode = "add"
    assert merges(module)


@pytest.mark.parametrize("path", corpus("threshold/*.before_cse.hlo.gz"))
def test_against_the_real_tpu_compiler(path):
    module = loaded(path)
    before = {each.name for each in module.instructions() if each.opcode == "all-gather"}

    def merged(options):
        return before - {each.name for each in after(module, options).instructions()}

    records = (DATA / "corpus/threshold" / f"{path.name.split('.')[0]}.jsonl").read_text()
    for record in map(json.loads, records.splitlines()):
        options = f"all-gather-cse:distance_threshold={record['threshold']}"
        if record["threshold"] in (0, 100000):
            assert merged(options) == set(record["merged_away"])
        assert abs(len(merged(f"{options},height_rule=per-user")) - len(record["merged_away"])) <= 2


@pytest.mark.parametrize(
    ("twin", "expected"),
    [
        ("convert(behind)", True),
        ("convert(copy(behind))", True),
        ("convert(other)", False),
        ("negate(behind)", False),
    ],
)
def test_through_barriers(twin, expected):
    setup = f"""t = opt-barrier(tuple(w, abs(w)))
      behind = get-tuple-element(t), index=0
      other = get-tuple-element(t), index=1
      u = f32[4,8] convert(w)
      v = f32[4,8] {twin}"""
    module = pair(GATHER.replace("(w)", "(u)"), GATHER.replace("(w)", "(v)"), setup)
    assert (merges(module), merges(module, "through_barriers=true")) == (False, expected)


def test_elided_constants_are_never_equal():
    gather = GATHER.replace("(w)", "(f32[4,8] constant({...}))")
    assert not merges(pair(gather, gather), "through_barriers=true")


@needs_data
def test_the_duplicates_behind_barriers_in_a_public_model():
    module = loaded(SHARED / "public/llama31_8b_bf16_1x8_unrolled.hlo.gz")
    options = "all-gather-cse:distance_threshold=100000,through_barriers="
    counts = [
        opcodes(hlosim.transform(module, [options + each]))["all-gather"]
        for each in ("false", "true")
    ]
    assert counts == [450, 450 - 224]


def test_inspect_gives_each_merge_its_threshold_and_its_bytes():
    assert inspect_module(pair()).to_dict()["merges"] == [
        {"gather": "g2", "into": "g1", "threshold": 2, "live_bytes": 256}
    ]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("{{0,1},{2,3}}", "{{1,0},{2,3}}", "their groups"),
        ("f32[8,8]", "f32[8,8]{0,1}", "layout"),
        ("(w)", '(w), backend_config={"a":1}', "backend configs"),
        ("(w)", "(w), control-predecessors={a}", "control edges"),
        ("(w)", "(opt-barrier(w))", "through_barriers=true"),
        ("(w)", "(f32[4,8] reshape(f32[32] reshape(w)))", "different rearrangements"),
    ],
)
def test_inspect_says_which_condition_a_near_miss_failed(old, new, reason):
    (miss,) = inspect_module(pair(second=GATHER.replace(old, new))).near_misses
    assert (miss.gather, miss.like, reason in miss.reason) == ("g2", "g1", True)


def test_inspect_says_why_a_chain_is_no_gather():
    setup, chain = disguise("p", fill=1)
    (miss,) = inspect_module(pair(GATHER, chain, NUMBERS + setup)).near_misses
    assert "not known to be zero" in miss.reason
