"""The parser's one match for usual lines must agree with its general path, faults included."""

import random

from hlosim.hlo.support.errors import HlosimError
from hlosim.hlo.text import parser

TEXT = """HloModule m
ENTRY main {
  %x = f32[8,4]{1,0:T(8,128)S(1)} parameter(0)
  y.1 = f32[8,4]{0,1} parameter(1), sharding={replicated}
  c = f32[] constant(1)
  s = f32[8,4] add(%x, y.1), metadata={op_name="a(b)"}
  ROOT r = f32[8,4] cross-replica-sum(s)
}"""


def outcome(text):
    try:
        module = parser.parse_module(text)
    except HlosimError as error:
        return str(error)
    return str(module), [each.line for each in module.instructions()]


def test_it_agrees_with_the_general_path_after_any_slip(monkeypatch):
    chance = random.Random(0)
    texts = [TEXT]
    for _ in range(1000):
        at, typed = chance.randrange(len(TEXT)), chance.choice(["", *" \n,%()[]{}x1#-"])
        texts.append(TEXT[:at] + typed + TEXT[at + chance.randrange(2) :])
    found = list(map(outcome, texts))
    assert {type(each) for each in found} == {str, tuple}
    monkeypatch.setattr(parser._Parser, "usual_operation", lambda *arguments: None)
    assert list(map(outcome, texts)) == found
