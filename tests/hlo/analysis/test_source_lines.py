import pytest

from hlosim.hlo.analysis.source_lines import SourceLines
from support import module_of, named


def at(file, line):
    return f'metadata={{source_file="{file}" source_line={line}}}'


@pytest.mark.parametrize(
    ("own", "expected"), [("", "a.py:1, 2; b.py:3"), (f", {at('c.py', 9)}", "c.py:9")]
)
def test_a_collective_without_a_line_takes_those_of_its_operands(own, expected):
    body = f"""x = f32[8] parameter(0)
        early = f32[8] abs(x), {at("not this.py", 5)}
        a = f32[8] negate(early), {at("a.py", 1)}
        b = f32[8] negate(x), {at("a.py", 2)}
        c = f32[8] negate(x), {at("b.py", 3)}
        view = f32[8] bitcast(b)
        joined = f32[24] concatenate(view, c, a), dimensions={{0}}
        ROOT total = (f32[8], f32[24]) all-reduce(a, joined), to_apply=sum{own}"""
    module = module_of(body)
    assert SourceLines(module).of_collective(named(module, "total")) == expected
