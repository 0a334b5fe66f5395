"""Damaged text gives a module, or an error that says where. Nothing else."""

import contextlib
import random
import re

import pytest

import hlosim
from hlosim.hlo.ops.verifier import verify
from support import BUNDLED, SAMPLES, looped, raw_text

MUTANTS = 400
TOKEN = re.compile(r"\w+|\s+|.")
INSERTS = [
    *"()[]{},=%#\"'\\/*?-:\n\0é²",
    "/*",
    "//",
    "<=",
    "-1",
    "9" * 30,
    "9" * 5000,
    "ROOT ",
    "ENTRY ",
]
GATHERS = (SAMPLES / "two-gathers.hlo").read_text()
SEEDS = {
    "gathers": GATHERS,
    "loop": str(looped("y = f32[8] all-reduce(x), replica_groups=[1,2]<=[2], to_apply=sum")),
    "compiled": raw_text(BUNDLED / "sparse_gradient.hlo.gz"),
    "quoted": repr(GATHERS),
    "logged": "".join(f"I0101 10:00:00.5 7 a.cc:1] {line}\n" for line in GATHERS.splitlines()),
    "inferred": """e {
      t = (f32[4,2]{1,0:T(8,128)}, s32[]) parameter(0)
      a = transpose(%t#0), dimensions={1,0}
      b = dot(a, negate(%t#0)), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      c = concatenate(b, b), dimensions={0}
      d = slice(c), slice={[0:4:2], [0:1]}
      p = pad(d, f32[] constant(0)), padding=1_1x0_2_1
      r = reduce(p, f32[] constant(0)), dimensions={0}, to_apply={ x = f32[] parameter(0) y = f32[] parameter(1) z = add(x, y) }
      s = dynamic-slice(r, %t#1), dynamic_slice_sizes={2}
    }""",
}


def mutated(text, chance):
    tokens = TOKEN.findall(text)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(tokens) + 1)
        end = chance.choice([start, start + 1, start + 1, start + chance.randint(2, 30)])
        other = chance.choice(tokens)
        tokens[start:end] = chance.choice([[], [other], [chance.choice(INSERTS)], ["0"], ["3"]])
    return "".join(tokens[: chance.randrange(len(tokens))] if chance.random() < 0.1 else tokens)


@pytest.mark.parametrize("name", SEEDS)
def test_a_mutant_is_a_module_or_a_located_error(name):
    hlosim.parse(SEEDS[name])
    chance, refused = random.Random(name), 0
    for _ in range(MUTANTS // (1 + len(SEEDS[name]) // 3000)):
        text = mutated(SEEDS[name], chance)
        try:
            module = hlosim.parse(text)
        except hlosim.HlosimError as error:
            refused += 1
            line = re.match(r"line (\d+): ", str(error))
            assert line or not text.strip(), str(error)
            assert not line or 1 <= int(line[1]) <= len(re.split(r"\n|\\n", text))
            continue
        with contextlib.suppress(hlosim.HlosimError):
            verify(module)
    assert refused
