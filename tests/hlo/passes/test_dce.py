from hlosim.hlo.passes import PASSES
from support import after, module_of

BODY = """x = f32[4] parameter(0)
  unused_parameter = f32[4] parameter(1)
  dead = f32[] reduce(negate(x), f32[] constant(0)), dimensions={0}, to_apply=sum
  token = token[] after-all()
  out = token[] outfeed(x, token), outfeed_shape=f32[4]
  logged = f32[] custom-call(), custom_call_target="log", custom_call_has_side_effect=true
  first = abs(x)
  ROOT r = f32[4] negate(x), control-predecessors={first}"""


def test_parameters_side_effects_and_control_edges_stay():
    result = after(module_of(BODY), "dce")
    names = [each.name for each in result.instructions()]
    assert names == ["x", "unused_parameter", "token", "out", "logged", "first", "r"]


def test_other_passes_leave_what_was_dead_already():
    module = module_of(BODY)
    assert str(after(module, *(set(PASSES) - {"dce", "flatten-control-flow"}))) == str(module)
