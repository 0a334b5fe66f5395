"""hlosim's tables against the opcodes of the installed jaxlib."""

import pytest
from pytest import approx

import hlosim
import xla
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import array_of
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.hlo.text.old_syntax import RENAMED_OPCODES
from hlosim.sim.costs.kernel_work import work_of
from support import module_of

# These launch no kernel of their own: the simulator follows their callees or their transfer.
FOLLOWED = CONTROL_FLOW | {"async-start", "custom-call", "recv", "send"}


def has_a_rule(opcode):
    x = Instruction("x", array_of("f32", (8, 8)), "parameter")
    try:
        work = work_of(Instruction("y", x.shape, RENAMED_OPCODES.get(opcode, opcode), [x] * 5))
    except (hlosim.HlosimError, IndexError, ValueError):  # a rule wanted operands of its own kind
        return True
    return work is None or not work.unknown


@xla.needed
def test_every_opcode_of_xla_has_a_rule_for_its_cost():
    assert len(xla.opcodes()) > 130
    assert {name for name in xla.opcodes() - FOLLOWED if not has_a_rule(name)} == set()
    assert not has_a_rule("made-up")


@pytest.mark.parametrize(
    ("type_", "operation", "like"),
    [
        ("f32", "fma(a, a, a)", "multiply(a, a)"),
        ("f32", "exp2(a)", "exponential(a)"),
        ("f32", "log2(a)", "log(a)"),
        ("u32", "mulhi(a, a)", "multiply(a, a)"),
    ],
)
def test_an_elementwise_opcode_fuses_with_its_neighbours(type_, operation, like):
    def seconds(middle):
        shape = f"{type_}[8192,8192]"
        body = f"x = {shape} parameter(0)\n a = add(x, x)\n b = {middle}\n c = add(b, b)"
        return hlosim.run(module_of(body), "h100").step_seconds

    assert seconds(operation) == approx(seconds(like))


def test_a_reduce_to_one_root_moves_what_a_broadcast_does():
    def seconds(operation):
        body = f"x = f32[8192,8192] parameter(0)\n y = f32[8192,8192] {operation}"
        module = module_of(body, header="replica_count=16")
        return hlosim.run(module, "h100:2x8").exposed_communication_seconds

    reduce = seconds("collective-reduce(x), replica_groups={}, to_apply=sum")
    assert reduce == seconds("collective-broadcast(x), replica_groups={}") > 0
