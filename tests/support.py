"""What many tests need: small modules, round-number hardware and the reference data."""

import gzip
import json
import os
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import hlosim
from hlosim.hlo.evaluator.values import leaves_of, shaped_like
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.verifier import verify

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "tests" / "samples"
BUNDLED = ROOT / "scenarios" / "bundled"
DATA = ROOT / "tests" / "data"
FAULTS = DATA / "faults"
SHARED = Path(os.environ.get("HLOSIM_DATA", ROOT.parent / "shared"))
"""Other people's modules and measurements, which may not be copied into the repository."""

needs_data = pytest.mark.skipif(
    not (SHARED / "public").is_dir(), reason="needs the reference data (../shared or $HLOSIM_DATA)"
)

REDUCERS = "".join(
    f"{name} {{\n a = {type_}[] parameter(0)\n b = {type_}[] parameter(1)\n ROOT c = {type_}[] {opcode}(a, b)\n}}\n"
    for name, type_, opcode in [
        ("sum", "f32", "add"),
        ("largest", "f32", "maximum"),
        ("product", "f32", "multiply"),
        ("int_sum", "s32", "add"),
    ]
)


def text_of(body, before="", header=""):
    """A module around the lines of an entry computation, with the usual reducers."""
    return (
        f"HloModule test{header and ', '}{header}\n{REDUCERS}{before}\nENTRY main {{\n{body}\n}}\n"
    )


def module_of(body, before="", header="", **counts):
    return hlosim.parse(text_of(body, before, header), **counts)


def after(module, *passes):
    """The module after passes, checked and read back from its text."""
    result = hlosim.transform(module, passes)
    verify(result)
    assert str(hlosim.parse(str(result))) == str(result)
    return result


def random_arguments(module, seed=0):
    """Small whole numbers, with which sums are exact in any order."""
    random = np.random.default_rng(seed)

    def value(shape):
        leaves = shape.leaves.values()
        return shaped_like(shape, [random.integers(-3, 8, each.dims) for each in leaves])

    devices = range(count_devices(module).grid.devices)
    return [[value(each.shape) for each in module.entry.parameters] for _ in devices]


def assert_same(these, those, tolerance=1e-6):
    """For each device's result, nested or flat."""
    for this, that in zip(these, those, strict=True):
        flat = (leaves_of(tuple(each) if isinstance(each, list) else each) for each in (this, that))
        for x, y in zip(*flat, strict=True):
            assert (x.shape, x.dtype) == (y.shape, y.dtype)
            if x.dtype.kind in "biu":
                np.testing.assert_array_equal(x, y)
            else:
                np.testing.assert_allclose(
                    x.astype(complex), y.astype(complex), tolerance, tolerance
                )


def kept(module, *passes):
    """`after`, for passes that must keep every device's values."""
    result, arguments = after(module, *passes), random_arguments(module)
    assert_same(hlosim.evaluate(result, arguments), hlosim.evaluate(module, arguments))
    return result


def opcodes(module):
    return Counter(instruction.opcode for instruction in module.instructions())


def named(module, name):
    return next(each for each in module.instructions() if each.name == name)


def expression(instruction):
    """Such as `add(x, negate(y))`, with parameters by name and constants by value."""
    if instruction.opcode == "parameter":
        return instruction.name
    if instruction.opcode == "constant":
        return instruction.payload.replace(" ", "")
    return f"{instruction.opcode}({', '.join(map(expression, instruction.operands))})"


def counting_loop(body, state="f32[8]", count=3, name="loop"):
    """The computations of a loop over `(i, x)`. `body` makes `y` from those two."""
    return f"""
    {name}_test {{
      s = (s32[], {state}) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      n = s32[] constant({count})
      ROOT more = pred[] compare(i, n), direction=LT
    }}
    {name}_body {{
      s = (s32[], {state}) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      x = {state} get-tuple-element(s), index=1
      {body}
      one = s32[] constant(1)
      next = s32[] add(i, one)
      ROOT out = (s32[], {state}) tuple(next, y)
    }}
    """


def looped(body, state="f32[8]", count=3, before="", **options):
    """A module that runs `counting_loop` on its parameter."""
    entry = f"""
      x = {state} parameter(0)
      zero = s32[] constant(0)
      start = (s32[], {state}) tuple(zero, x)
      loop = (s32[], {state}) while(start), condition=loop_test, body=loop_body
      ROOT result = {state} get-tuple-element(loop), index=1"""
    return module_of(entry, before + counting_loop(body, state, count), **options)


def corpus(*patterns):
    """A test parameter for each of our own compiled modules that matches."""
    paths = sorted(path for pattern in patterns for path in (DATA / "corpus").glob(pattern))
    assert paths
    return [pytest.param(p, id=f"{p.parent.name}/{p.name.split('.hlo')[0]}") for p in paths]


def published(*names):
    """By name, so that each shows as skipped where the reference data is missing."""
    return [
        pytest.param(SHARED / "public" / f"{name}.hlo.gz", id=f"public/{name}", marks=needs_data)
        for name in names
    ]


PARTITIONED_MODULES = corpus("*/*.hlo.gz") + published(
    "llama31_405b_bf16_64x8",
    "llama31_70b_fp8_16x8",
    "llama31_8b_bf16_1x8_unrolled",
    "llama3_8b_context_parallel_1x4",
    "llama3_8b_offloading_1x8",
)
EVERY_MODULE = PARTITIONED_MODULES + published("maxtext_deepseek_not_partitioned")


@cache
def loaded(path):
    """Shared between tests, which is safe because no public function edits a module."""
    return hlosim.load(DATA / path)


def raw_text(path):
    return gzip.decompress(path.read_bytes()).decode()


def facts(path):
    """What the compiler said of a corpus module."""
    return json.loads(path.with_name(path.name.split(".")[0] + ".json").read_text())


def round_hardware(topology, size=""):
    """1 TFLOP/s, links of 1 GB/s, NICs of 0.1 GB/s, no latency, and memory that costs no time."""
    return f"{SAMPLES / f'round-{topology}.yaml'}{size and ':'}{size}"


def topics(result):
    return {assumption.topic for assumption in result.assumptions}


def overrides(result):
    return {assumption.override for assumption in result.assumptions}
