import pytest

import hlosim
from hlosim.hlo.ops.verifier import verify
from support import module_of


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f32[5] negate(x)", r"written as f32\[5\], but its operands give f32\[4\]"),
        ("f32[4] add(x)", "do not suit add"),
        ("f32[5] reshape(x)", "cannot reshape"),
        ("f32[2,5] broadcast(x), dimensions={1}", "cannot broadcast"),
        ("f32[4] parameter(2)", "without gaps"),
        ("f32[] call(x), to_apply=sum", "passes 1 operand"),
        ("f32[8] all-gather(x), dimensions={0}, replica_groups={{0,1,2,3}}", "gathers 4 shards of 4"),
        ("f32[2] reduce-scatter(x), dimensions={0}, to_apply=sum", "scatters 4 shards"),
        ("f32[4] all-reduce(x), to_apply=sum, replica_groups={{0,1},{1,2,3}}", "replica 1 twice"),
        ("f32[4] all-reduce(x), to_apply=sum, replica_groups={{0,1},{2,4}}", "names replica 4"),
        ("f32[4] all-reduce(x), to_apply=sum, replica_groups={{0,1,2}}", "leaves replica 3"),
        ("f32[4] all-reduce(x), to_apply=sum, use_global_device_ids=true", "needs a channel_id"),
        ("f32[4] all-reduce(x)", "needs `to_apply="),
        ("f32[4] all-reduce(), to_apply=sum", "needs an operand"),
        ("f32[4] collective-permute(x)", "source_target_pairs"),
        ("f32[4] ragged-dot(x)", "takes 3"),
        ("f32[4] select-and-scatter(x, x, x)", "needs a `window`"),
        ("f32[4] collective-permute(x), source_target_pairs={{0,1},{2,1}}", "replica 1 twice"),
        ("f32[4] all-reduce-start(x), to_apply=sum\n z = negate(x)", "never finishes"),
    ],
)  # fmt: skip
def test_each_fault_names_its_instruction_and_line(line, message):
    module = module_of(f"x = f32[4] parameter(0)\n y = {line}", replicas=4)
    with pytest.raises(hlosim.HlosimError, match=rf"line 25: `y` .*{message}"):
        verify(module)


def test_a_schedule_must_put_operands_first():
    module = module_of("x = f32[4] parameter(0)\n y = negate(x)", header="is_scheduled=true")
    verify(module)
    module.entry.instructions.reverse()
    with pytest.raises(hlosim.HlosimError, match="`y` runs before `x`"):
        verify(module)


def test_transform_takes_what_simulate_refuses():
    module = module_of("x = f32[4] parameter(0)\n y = f32[5] negate(x)")
    assert "f32[5] negate" in str(hlosim.transform(module, ["all-gather-cse", "dce"]))
    with pytest.raises(hlosim.HlosimError, match="`y`"):
        hlosim.simulate(module)
