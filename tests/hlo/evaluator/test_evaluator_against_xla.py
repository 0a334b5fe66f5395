import numpy as np
import pytest
from hypothesis import given, settings

import hlosim
import xla
from hlosim.hlo.evaluator.values import dtype_of
from hlosim.hlo.ops.opcodes import TRANSCENDENTAL
from programs import programs
from support import DATA, assert_same, loaded, module_of, random_arguments

pytestmark = xla.needed

FUNCTIONS = """
less { a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = s32[] parameter(2)\n d = s32[] parameter(3)\n ROOT r = compare(a, b), direction=LT }
at_least { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT r = compare(a, b), direction=GE }
argmax {
  a = f32[] parameter(0)\n i = s32[] parameter(1)\n b = f32[] parameter(2)\n j = s32[] parameter(3)
  more = compare(a, b), direction=GT\n same = compare(a, b), direction=EQ\n first = compare(i, j), direction=LT
  ROOT r = tuple(maximum(a, b), select(or(more, and(same, first)), i, j))
}
flip { a = f32[4,6] parameter(0)\n ROOT r = negate(a) }
grow { a = f32[4,6] parameter(0)\n ROOT r = add(a, a) }
"""
OPERANDS = """
  m = f32[4,6] parameter(0)
  n = f32[6,3] parameter(1)
  i = s32[] parameter(2)
  ids = s32[4,2] parameter(3)
  image = f32[4,7,5,4] parameter(4)
  long = f32[3,333] parameter(5)
  z = f32[] constant(0)
"""


def agree(module, arguments=None, tolerance=1e-5, replicas=1, partitions=1):
    arguments = arguments or random_arguments(module)
    theirs = xla.run(str(module), arguments, replicas, partitions)
    assert_same(hlosim.evaluate(module, arguments), theirs, tolerance)


def kernel(*dims):
    shape, count = f"f32{list(dims)}", np.prod(dims)
    return f"flat = f32[1,{count}] slice(long), slice={{[0:1], [0:{count}]}}\n k = {shape} reshape(flat)\n r = "


@pytest.mark.parametrize(
    "lines",
    [
        "r = dot(m, n), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "r = dot(image, image), lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={3,0}, rhs_contracting_dims={0,3}",
        "h = bf16[4,6] convert(m)\n r = f32[4,4] dot(h, h), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        "h = s8[3,333] convert(long)\n r = s32[3,3] dot(h, h), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        kernel(3, 2, 4, 5) + "convolution(image, k), window={size=3x2 stride=2x1 pad=1_2x-1_0}, dim_labels=b01f_01io->bf01",
        kernel(2, 2, 4, 3) + "convolution(image, k), window={size=2x2 lhs_dilate=2x1 rhs_dilate=1x3 rhs_reversal=1x0}, dim_labels=b01f_01io->b01f",
        kernel(2, 2, 2, 6) + "convolution(image, k), window={size=2x2}, dim_labels=b01f_01io->b01f, feature_group_count=2",
        kernel(2, 2, 4, 6) + "convolution(image, k), window={size=2x2}, dim_labels=b01f_01io->b01f, batch_group_count=2",
        "r = convolution(m, n), dim_labels=bf_io->fb",
        "r = reduce(image, z), dimensions={3,1}, to_apply=sum",
        "r = reduce(long, z), dimensions={1}, to_apply=sum",
        "p = s32[3,333] iota(), iota_dimension=1\n r = reduce(long, p, f32[] constant(-inf), s32[] constant(0)), dimensions={1}, to_apply=argmax",
        "r = reduce-window(m, z), window={size=2x3 stride=1x2 pad=1_0x1_1 rhs_dilate=2x1}, to_apply=sum",
        "s = f32[3,3] slice(n), slice={[0:3], [0:3]}\n k = f32[24] iota(), iota_dimension=0\n distinct = f32[4,6] reshape(sine(k))\n r = select-and-scatter(distinct, s, z), window={size=2x3 stride=1x2 pad=0_0x0_1}, select=at_least, scatter=sum",
        "p = s32[3,333] iota(), iota_dimension=1\n r = sort(long, p), dimensions={1}, is_stable=true, to_apply=less",
        "p = s32[4,6] iota(), iota_dimension=0\n r = sort(m, p), dimensions={0}, is_stable=true, to_apply=less",
        "r = reduce-window(m, f32[] constant(1)), window={size=2x2 pad=1_1x0_0 lhs_dilate=1x2}, to_apply=sum",
        "r = topk(long), k=5, largest=true",
        "r = map(m, m), dimensions={0,1}, to_apply=product",
        "r = gather(m, ids), offset_dims={0,2}, collapsed_slice_dims={}, start_index_map={1,0}, index_vector_dim=1, slice_sizes={2,3}",
        "r = gather(m, ids), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,1}",
        "u = f32[4,2,2] iota(), iota_dimension=1\n r = scatter(m, ids, u), update_window_dims={2}, inserted_window_dims={0}, scatter_dims_to_operand_dims={1}, index_vector_dim=2, to_apply=sum",
        "u = f32[4,2] convert(ids)\n r = scatter(m, ids, u), update_window_dims={}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, input_batching_dims={0}, scatter_indices_batching_dims={0}, index_vector_dim=2, to_apply=sum",
        "s = dynamic-slice(m, i, i), dynamic_slice_sizes={2,2}\n r = dynamic-update-slice(n, s, negate(i), i)",
        "r = pad(m, z), padding=1_-1_1x-2_3_2",
        "a = reverse(m), dimensions={1}\n b = transpose(a), dimensions={1,0}\n r = concatenate(b, n), dimensions={1}",
        "r = u8[4,6,4] bitcast-convert(m)",
        "r = fft(m), fft_type=RFFT, fft_length={4,6}",
        "s = dot(n, n), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n c = cholesky(s), lower=true\n r = triangular-solve(c, n), lower=true, transpose_a=TRANSPOSE",
        "r = conditional(i, m, m), branch_computations={flip, grow}",
        "p = compare(i, i), direction=NE\n r = conditional(p, m, m), true_computation=flip, false_computation=grow",
        "r = fusion(m), kind=kLoop, calls=flip",
    ],
)  # fmt: skip
def test_operations(lines):
    agree(module_of(OPERANDS + lines, FUNCTIONS), tolerance=1e-4)


FLOATS = [0.0, -0.0, 0.3, -0.75, 1, -1, 2.5, -3.5, 17.0, 440.0, np.inf, -np.inf, np.nan]
ONLY_IN_BF16 = {"acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh"}  # on XLA's CPU backend
INTEGERS = [0, 1, -1, 2, -7, 7, 8, 31, 32, 100, 127, -128, 2**31 - 1, -(2**31)]


def on_all_pairs(type_, values, operations, tolerance=1e-5):
    with np.errstate(all="ignore"):
        x, y = (each.astype(dtype_of(type_)) for each in np.meshgrid(values, values))
    shape = f"{type_}{list(x.shape)}"
    lines = [
        f"r{n} = {each}".replace("[.]", str(list(x.shape))) for n, each in enumerate(operations)
    ]
    results = ", ".join(f"r{n}" for n in range(len(lines)))
    body = "\n".join(
        [f"x = {shape} parameter(0)\n y = {shape} parameter(1)", *lines, f"t = tuple({results})"]
    )
    agree(module_of(body), [[x, y]], tolerance)


@pytest.mark.parametrize(("type_", "tolerance"), [("f32", 1e-5), ("bf16", 1e-2), ("f16", 2e-3)])
def test_floats(type_, tolerance):
    functions = (TRANSCENDENTAL & xla.opcodes()) - {"atan2", "power"}
    unary = [
        *sorted(functions - (set() if type_ == "bf16" else ONLY_IN_BF16)),
        "abs",
        "ceil",
        "floor",
        "sign",
        "is-finite",
    ]
    binary = ["add", "atan2", "divide", "maximum", "minimum", "multiply", "power", "remainder"]
    operations = [
        *(
            f"{type_ if name != 'is-finite' else 'pred'}[.] {name}(x)"
            for name in [*unary, "round-nearest-afz", "round-nearest-even"]
        ),
        *(f"{name}(x, y)" for name in binary),
        *(f"{target}[.] convert(x)" for target in ("s8", "u32", "pred", "f8e4m3fn", "f8e5m2")),
        "compare(x, y), direction=LT, type=TOTALORDER",
        "reduce-precision(x), exponent_bits=4, mantissa_bits=2",
        *(["fma(x, y, x)"] if "fma" in xla.opcodes() and type_ == "f32" else []),
    ]
    on_all_pairs(type_, FLOATS, operations, tolerance)


@pytest.mark.parametrize("type_", ["f8e4m3fn", "f8e5m2"])
def test_fp8(type_):
    on_all_pairs(type_, FLOATS, ["add(x, y)", "multiply(x, y)", "bf16[.] convert(x)"])


@pytest.mark.parametrize("type_", ["s32", "u32", "s8", "u64"])
def test_integers(type_):
    binary = ["add", "and", "divide", "maximum", "multiply", "remainder", "shift-left", "xor"]
    operations = [
        *(f"{name}(x, y)" for name in [*binary, "shift-right-logical", "shift-right-arithmetic"]),
        *(["mulhi(x, y)"] if "fma" in xla.opcodes() else []),  # older releases cannot run it
        *(f"{name}(x)" for name in ["count-leading-zeros", "negate", "not", "popcnt"]),
        *(f"{target}[.] convert(x)" for target in ("u8", "s64", "f32")),
    ]
    on_all_pairs(type_, INTEGERS, operations)


GLOBAL = "channel_id=1, use_global_device_ids=true, replica_groups={{3,0},{1,2}}"


@pytest.mark.parametrize(
    "lines",
    [
        "f32[8,2] all-gather(x), dimensions={0}, replica_groups={{1,0}}",
        "f32[4,8] all-gather(x), dimensions={1}, channel_id=1, replica_groups={{1,0}}",
        f"f32[8,2] all-gather(x), dimensions={{0}}, {GLOBAL}",
        f"(f32[4,2], f32[8,2]) all-gather-start(x), dimensions={{0}}, {GLOBAL}\n d = f32[8,2] all-gather-done(r)",
        f"f32[4,2] all-reduce(x), to_apply=largest, {GLOBAL}",
        "f32[4,2] all-reduce-start(x), to_apply=sum, replica_groups={}\n d = f32[4,2] all-reduce-done(r)",
        f"f32[2,2] reduce-scatter(x), dimensions={{0}}, to_apply=sum, {GLOBAL}",
        "f32[4,2] all-to-all(x), dimensions={0}, channel_id=1, replica_groups={{1,0}}",
        "(f32[4,2], f32[4,2]) all-to-all(x, negate(x)), replica_groups={{1,0}}",
        "f32[4,2] collective-permute(x), channel_id=1, source_target_pairs={{0,1}}",
        "f32[4,2] collective-permute(x), source_target_pairs={{0,1},{1,0}}",
        "tuple(partition-id(), replica-id())",
    ],
)  # fmt: skip
def test_collectives_in_every_mode(lines):
    module = module_of(f"x = f32[4,2] parameter(0)\n r = {lines}", replicas=2, partitions=2)
    agree(module, replicas=2, partitions=2)


@settings(max_examples=25)
@given(programs())
def test_random_programs(program):
    counts = program[0].attributes
    module = hlosim.parse(str(program[0]).replace(", is_scheduled=true", ""))
    agree(module, replicas=int(counts["replica_count"]), partitions=int(counts["num_partitions"]))


def test_a_real_training_step():
    module = loaded(DATA / "corpus/duplicates/tiny_regather_dus_partitions4.hlo.gz")
    arguments = [[x / 16 for x in device] for device in random_arguments(module)]
    arguments = [
        [
            x.astype(dtype_of(p.shape.element_type))
            for x, p in zip(d, module.entry.parameters, strict=True)
        ]
        for d in arguments
    ]
    agree(module, arguments, 2e-2, partitions=4)
