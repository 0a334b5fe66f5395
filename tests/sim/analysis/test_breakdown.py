import json

import pytest

import hlosim
from hlosim.scenarios.models.catalogue import model_sizes
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.result import Result
from support import BUNDLED, SAMPLES, looped, module_of, round_hardware

ROUND = {"extends": round_hardware("torus"), "chip": {"memory_bandwidth": 1e12}}
SQUARE = "bf16[1000,1000]"
DOT_SECONDS = 2e9 / 1e12
ADD_SECONDS = 3 * 2e6 / 1e12
BACKWARD = "jit(f)/transpose(jvp(g))"


def at(op_name, line=1):
    return f'metadata={{op_name="{op_name}" source_file="m.py" source_line={line}}}'


def dot(name, operand, metadata="metadata={}"):
    dims = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    return f"{name} = {SQUARE} dot({operand}, {operand}), {dims}, {metadata}\n"


def run(body, before="", **options):
    module = module_of(
        f"x = {SQUARE} parameter(0)\n w = {SQUARE} parameter(1)\n{body}",
        before,
        "is_scheduled=true",
    )
    return hlosim.simulate(module, ROUND, **options)


def training_step():
    return run(
        f"cast = {SQUARE} add(x, w), {at('jit(f)/add', 1)}\n"
        + dot("y", "cast", at("jit(f)/jvp(g)/dot_general", 2))
        + dot("again", "y", at(f"{BACKWARD}/checkpoint/rematted_computation/dot_general", 2))
        + f"unnamed = {SQUARE} add(again, y)\n"
        + dot("gradient", "unnamed", at(f"{BACKWARD}/dot_general", 2))
        + f"moment = {SQUARE} add(x, w), {at('jit(f)/add', 3)}\n"
        + f"ROOT new = {SQUARE} add(moment, gradient), {at('jit(f)/add', 3)}"
    )


def test_a_training_step_is_split_three_ways():
    breakdown = training_step().breakdown
    assert breakdown.by_kind == pytest.approx(
        {"matmul": 3 * DOT_SECONDS, "elementwise": 4 * ADD_SECONDS}
    )
    assert breakdown.by_phase == pytest.approx(
        {
            "forward": DOT_SECONDS + ADD_SECONDS,
            "recomputation": DOT_SECONDS,
            "backward": DOT_SECONDS + ADD_SECONDS,
            "optimiser": 2 * ADD_SECONDS,
        }
    )
    assert breakdown.by_source == pytest.approx(
        {
            "m.py:1": ADD_SECONDS,
            "m.py:2": 3 * DOT_SECONDS,
            "m.py:3": 2 * ADD_SECONDS,
            "(no source line)": ADD_SECONDS,
        }
    )


def test_the_costliest_come_first_with_their_bounds():
    costliest = training_step().costliest
    assert [each.bound for each in costliest] == ["arithmetic"] * 3 + ["memory"] * 3
    update = costliest[3]
    assert (update.instructions, update.count, update.hbm_bytes) == (2, 2, 12_000_000)


def test_a_fusion_goes_by_its_matmul_and_not_by_its_epilogue():
    fused = (
        f"fused {{\n p = {SQUARE} parameter(0)\n"
        + dot("d", "p", at(f"{BACKWARD}/dot_general", 7))
        + f"ROOT a = {SQUARE} add(d, p), {at('jit(f)/add', 9)}\n}}"
    )
    body = f"ROOT f = {SQUARE} fusion(x), kind=kOutput, calls=fused, {at('jit(f)/add', 9)}"
    splits = vars(run(body, fused).breakdown).values()
    assert list(map(list, splits)) == [["matmul"], ["backward"], ["m.py:7"]]


@pytest.mark.parametrize(
    ("metadata", "phase"), [("metadata={}", "unknown"), (at("jit(f)/dot_general"), "forward")]
)
def test_a_step_with_no_gradients_has_one_phase(metadata, phase):
    assert list(run(dot("ROOT y", "x", metadata)).breakdown.by_phase) == [phase]


@pytest.mark.parametrize("passes", [[], ["unroll"]])
def test_every_iteration_of_a_loop_counts_for_its_line(passes):
    module = looped(dot("y", "x", at(f"{BACKWARD}/while/body/dot_general", 5)), SQUARE, count=4)
    result = hlosim.simulate(module, ROUND, passes=passes)
    assert result.breakdown.by_source["m.py:5"] == pytest.approx(4 * DOT_SECONDS)
    assert (result.costliest[0].count, result.costliest[0].phase) == (4, "backward")


def test_many_lines_are_summed_into_a_bounded_list():
    lines = (dot(f"y{n + 1}", f"y{n}" if n else "x", at("jit(f)/dot", n)) for n in range(80))
    result = run("".join(lines))
    assert (len(result.breakdown.by_source), len(result.costliest)) == (51, 30)
    assert result.breakdown.by_source["(other lines)"] == pytest.approx(30 * DOT_SECONDS)


def test_a_given_time_counts_in_the_breakdown():
    result = run(dot("ROOT y", "x"), costs={"y": "1 s"})
    assert result.breakdown.by_kind == {"matmul": 1}
    assert result.mfu == pytest.approx(2e9 / 1e12)


def test_recomputation_is_no_part_of_a_generated_model_s_mfu():
    sizes = {"model": "llama3-8b", "layers": 2, "sequence": 1024, "batch": 2, "remat": "full"}
    spec = Transformer(**model_sizes("llama3-8b", SAMPLES, False) | sizes)
    result = hlosim.simulate(hlosim.parse(str(generate(spec))), "h100")
    peak = load_hardware("h100").chip.matmul.bf16
    assert result.mfu == pytest.approx(spec.model_flops / result.step_seconds / peak)
    assert result.model_flops < result.flops
    assert result.hardware_utilisation == pytest.approx(result.flops / result.step_seconds / peak)
    assert set(result.breakdown.by_phase) == {"forward", "recomputation", "backward", "optimiser"}
    assert {"attention", "mlp", "loss"} <= set(result.breakdown.by_source)


def test_a_real_dump_s_backward_pass_takes_about_twice_its_forward_pass():
    result = hlosim.simulate(hlosim.load(BUNDLED / "llama_1b_fsdp4_tp2.spmd.hlo.gz"), "h100")
    phases = result.breakdown.by_phase
    assert phases["backward"] / phases["forward"] == pytest.approx(2, rel=0.2)
    assert phases["optimiser"] < phases["recomputation"] < phases["forward"]


def test_a_breakdown_survives_storage_and_an_old_result_has_none():
    result = training_step()
    assert Result.from_dict(json.loads(json.dumps(result.to_dict()))) == result
    old = Result.from_dict(json.loads((SAMPLES / "result-format-1.json").read_text()))
    assert (old.breakdown, old.mfu, old.costliest) == (None, None, [])


@pytest.mark.parametrize("header", ["", "is_scheduled=true"])
def test_names_inside_a_call_are_relative_to_its_own(header):
    def function(name):
        return f"{name} {{\n x = {SQUARE} parameter(0)\n{dot('ROOT y', 'x', at('dot_general'))}}}\n"

    module = module_of(
        f"x = {SQUARE} parameter(0)\n"
        f"a = {SQUARE} call(x), to_apply=there, {at('jit(f)/jvp()/shard_map')}\n"
        f"b = {SQUARE} call(a), to_apply=back, {at(f'{BACKWARD}/shard_map')}\n"
        f"ROOT c = {SQUARE} call(b), to_apply=back, {at(f'{BACKWARD}/shard_map')}",
        function("there") + function("back"),
        header,
    )
    phases = hlosim.simulate(module, ROUND).breakdown.by_phase
    assert phases == pytest.approx({"forward": DOT_SECONDS, "backward": 2 * DOT_SECONDS}, rel=0.02)
