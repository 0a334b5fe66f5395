"""What the GPU compiler writes out or copies: the values stay, and the costs are XLA's."""

import numpy as np
import pytest
from pytest import approx

import hlosim
from estimates import finished, proved
from hlosim.hlo.ir.marks import mark_generated
from support import DATA, FAULTS, looped, module_of, topics

MIB = 2**20
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
SUM = "plus { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }"


def program(body, *callees):
    return hlosim.parse("\n".join(["HloModule m", *callees, f"ENTRY main {{\n{body}\n}}"]))


def opcodes(module):
    return [each.opcode for each in module.instructions()]


def kernels(computation):
    free = ("bitcast", "constant", "get-tuple-element", "parameter", "tuple")
    return [each for each in computation.instructions if each.opcode not in free]


def evaluated(module, *arguments):
    return hlosim.evaluate(finished(module), [list(arguments)])[0]


def test_a_ragged_dot_multiplies_every_row_by_every_expert_on_nvidia():
    module, grouped = hlosim.load(FAULTS / "experts_ragged.hlo"), 2 * 32768 * 2048 * 4096
    result = hlosim.simulate(module, "h100:1")
    assert result.flops == approx(8 * grouped, rel=0.01)
    # The arguments, the result, and the rows once more for each of 8 experts.
    assert result.peak_memory_bytes == approx((128 + 128 + 256 + 8 * 128) * MIB, rel=0.001)
    assert "ragged dot" in topics(result)
    for hardware in ("mi300x:1", "v5e:1"):
        assert hlosim.simulate(module, hardware).flops == approx(grouped)
    mark_generated(module)
    assert hlosim.simulate(module, "h100:1").flops == approx(grouped)


def test_an_expanded_ragged_dot_and_its_gradient_keep_their_values():
    module = module_of("""
      x = f32[6,4] parameter(0)
      w = f32[3,4,5] parameter(1)
      sizes = s32[3] constant({1, 3, 2})
      y = f32[6,5] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
        lhs_ragged_dims={0}, rhs_group_dims={0}
      g = f32[3,4,5] ragged-dot(x, y, sizes), lhs_contracting_dims={0}, rhs_contracting_dims={0},
        lhs_ragged_dims={0}""")
    x, w = (np.random.default_rng(0).random(s, np.float32) for s in ((6, 4), (3, 4, 5)))
    expected = [rows.T @ rows @ w[n] for n, rows in enumerate(np.split(x, [1, 4]))]
    assert evaluated(module, x, w) == approx(np.stack(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "length", "k", "mark", "sorted_arrays"),
    [
        ("f32", 2048, 16, "", 0),
        ("f32", 2048, 17, "", 2),
        ("f32", 64, 8, "", 2),
        ("s32", 2048, 4, "", 2),
        ("f32", 2048, 128, ", is_stable=true", 0),
        ("f32", 2048, 129, ", is_stable=true", 2),
        ("f16", 2048, 8, ", is_stable=true", 1),
    ],
)
@pytest.mark.parametrize("largest", ["true", "false"])
def test_which_top_k_is_a_sort(kind, length, k, mark, sorted_arrays, largest):
    """As jax 0.10.2 and, where the module says `is_stable`, 0.12.1 compile them for an H100."""
    module = module_of(f"""
      x = {kind}[2,{length}] parameter(0)
      y = ({kind}[2,{k}], s32[2,{k}]) topk(x), k={k}, largest={largest}{mark}""")
    sorts = [each for each in proved(module).instructions() if each.opcode == "sort"]
    assert sum(len(each.operands) for each in sorts) == sorted_arrays


def test_a_stable_sort_takes_an_index_along():
    less = "less { a = f32[] parameter(0)  b = f32[] parameter(1)"
    less += "  c = pred[] compare(a, b), direction=LT }"
    body = "x = f32[9,5] parameter(0)\ny = f32[9,5] sort(x), dimensions={0}, to_apply=less"
    for ending, count in (("", 1), (", is_stable=true", 2)):
        result = proved(program(body + ending, less))
        assert [len(x.operands) for x in result.instructions() if x.opcode == "sort"] == [count]


@pytest.mark.parametrize("pad", ["299_0", "0_299"])
def test_a_running_sum_becomes_a_tree(pad):
    body = f"""x = f32[300,3] parameter(0)
      zero = f32[] constant(0)
      y = f32[300,3] reduce-window(x, zero), window={{size=300x1 pad={pad}x0_0}}, to_apply=plus"""
    assert len(kernels(proved(program(body, SUM)).entry)) == 3  # 300, 19 and 2 rows


def scan(axis):
    step = """step { a = f32[40] parameter(0)  b = f32[40] parameter(1)  c = f32[40] add(a, b)
      t = (f32[40], f32[40]) tuple(c, c) }"""
    body = f"""x = f32[40,40] parameter(0)
      zero = f32[] constant(0)
      start = f32[40] broadcast(zero), dimensions={{}}
      both = (f32[40,40], f32[40]) scan(x, start), dimensions={{{axis}}}, num_carries=1,
        is_associative=true, to_apply=step
      sums = f32[40,40] get-tuple-element(both), index=0
      y = f32[40,40] negate(sums)"""
    return program(body, step)


def test_a_scan_down_columns_is_a_tree_and_one_along_rows_a_kernel():
    x = np.arange(1600, dtype=np.float32).reshape(40, 40)
    assert evaluated(scan(0), x) == approx(-x.cumsum(0))
    (kernel,) = kernels(finished(scan(1)).entry)
    assert kernel.called[0].having("scan")


def test_a_matrix_times_a_vector_is_a_reduction():
    module = module_of("""
      q = f32[2,1,3,4] parameter(0)
      keys = f32[5,3,2,4] parameter(1)
      y = f32[2,3,1,5] dot(q, keys), lhs_batch_dims={0,2}, rhs_batch_dims={2,1},
        lhs_contracting_dims={3}, rhs_contracting_dims={3}""")
    assert "dot" not in opcodes(proved(module))


@pytest.mark.parametrize(("other", "count"), [("x", 1), ("computed", 2)])
def test_a_matmul_s_kernel_also_adds_what_is_given(other, count):
    module = module_of(f"""
      x = f32[8,8] parameter(0)
      computed = f32[8,8] exponential(x)
      product = f32[8,8] dot(x, x), {DOT}
      y = f32[8,8] add(product, {other})""")
    assert len(kernels(proved(module).entry)) == count


def test_an_update_in_place_cannot_read_its_neighbours():
    module = program(
        """x = f32[10] parameter(0)
        left = f32[8] slice(x), slice={[0:8]}
        right = f32[8] slice(x), slice={[2:10]}
        both = f32[8] add(left, right)
        at = s32[1] constant({1})
        y = f32[10] scatter(x, at, both), update_window_dims={0}, inserted_window_dims={},
          scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=plus""",
        SUM,
    )
    result = proved(module)
    assert "scatter" not in opcodes(result)
    assert len(result.entry.having("slice")) == 2


@pytest.mark.parametrize(("step", "copies"), [("negate(x)", 0), ("reverse(x), dimensions={0}", 1)])
def test_a_loop_copies_state_that_cannot_be_made_in_place(step, copies):
    result = proved(looped(f"y = f32[8] {step}", "f32[8]", 3))
    assert len(result.entry.having("while")[0].callee("body").having("copy")) == copies


def test_a_running_sum_reads_its_input_twice_and_writes_once():
    """Once for the blocks' totals, although a slice keeps only a sixteenth of those sums."""
    x = "x = f32[8192,8192] parameter(0)"
    body = f"""{x}
      zero = f32[] constant(0)
      y = f32[8192,8192] reduce-window(x, zero), window={{size=1x8192 pad=0_0x8191_0}},
        to_apply=plus"""
    running = hlosim.simulate(program(body, SUM), "h100:1").step_seconds
    negated = hlosim.simulate(program(f"{x}\ny = f32[8192,8192] negate(x)"), "h100:1").step_seconds
    assert 1.5 < running / negated < 2


@pytest.mark.parametrize(("dims", "batch", "transposes"), [("2,6,4", 0, 0), ("6,2,4", 1, 1)])
def test_a_batch_among_other_axes_is_transposed_first(dims, batch, transposes):
    module = module_of(f"""
      q = f32[{dims}] parameter(0)
      keys = f32[2,5,4] parameter(1)
      y = f32[2,6,5] dot(q, keys), lhs_batch_dims={{{batch}}}, rhs_batch_dims={{0}},
        lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}""")
    assert len(proved(module).entry.having("transpose")) == transposes


@pytest.mark.parametrize(("kind", "count"), [("s8", 1), ("f64", 2)])
def test_a_matmul_dequantises_narrow_weights_itself(kind, count):
    module = module_of(f"""
      x = f32[8,8] parameter(0)
      w = {kind}[8,8] parameter(1)
      scale = f32[8] parameter(2)
      wide = f32[8,8] convert(w)
      scales = f32[8,8] broadcast(scale), dimensions={{1}}
      weights = f32[8,8] multiply(wide, scales)
      y = f32[8,8] dot(x, weights), {DOT}""")
    assert len(kernels(proved(module).entry)) == count


@pytest.mark.parametrize("release", ["jax-0.10", "jax-0.12"])
@pytest.mark.parametrize(
    "name",
    [
        "blockwise_attention",
        "causal_attention",
        "decode_donated",
        "linear_recurrence",
        "running_sums",
        "wave_stencil",
    ],
)
def test_the_estimate_is_near_the_finished_module(release, name):
    estimate, real = (
        hlosim.simulate(hlosim.load(DATA / "programs" / release / f"{name}.{stage}.hlo.gz"), "h100")
        for stage in ("before", "finished")
    )
    assert estimate.step_seconds == approx(real.step_seconds, rel=0.2)


@pytest.mark.parametrize(
    ("header", "direction", "start", "is_selected"),
    [
        ("", "GT", 0, True),
        ("", "LT", 0, False),
        ("", "GT", 1, False),
        (", frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<[]>}}", "GT", 0, False),
    ],
)
def test_approx_max_k_is_a_selection_from_jax_0_12(header, direction, start, is_selected):
    module = hlosim.parse(f"""HloModule m{header}
      order {{ a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)
        j = s32[] parameter(3)  c = pred[] compare(a, b), direction={direction} }}
      ENTRY main {{
        x = f32[64,3] parameter(0)
        places = s32[64,3] iota(), iota_dimension=0
        both = (f32[64,3], s32[64,3]) sort(x, places), dimensions={{0}}, to_apply=order
        ranks = s32[64,3] get-tuple-element(both), index=1
        best = s32[4,3] slice(ranks), slice={{[{start}:{start + 4}], [0:3]}}
      }}""")
    x = np.random.default_rng(0).random((64, 3), np.float32)
    expected = np.argsort(-x if direction == "GT" else x, axis=0)[start : start + 4]
    assert np.array_equal(evaluated(module, x), expected)
    assert ("sort" not in opcodes(finished(module))) == is_selected


@pytest.mark.parametrize("release", ["jax-0.10", "jax-0.12"])
def test_only_jax_0_10_copies_what_a_branch_hands_back(release):
    before, real = (
        hlosim.load(DATA / "programs" / release / f"skipped_update.{stage}.hlo.gz")
        for stage in ("before", "finished")
    )
    assert opcodes(finished(before)).count("copy") == opcodes(real).count("copy")
