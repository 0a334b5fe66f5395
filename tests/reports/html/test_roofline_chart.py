from pathlib import Path
from xml.etree import ElementTree

import pytest

import hlosim
from hlosim.reports.html.roofline_chart import roofline_of
from support import module_of, round_hardware, text_of

BODY = """
  x = bf16[1000,1000] parameter(0)
  y = bf16[1000,1000] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT z = bf16[1000,1000] add(x, y), metadata={source_file="<script>&.py" source_line=1}"""
FINISHED = "is_scheduled=true"


def test_kernels_on_an_ideal_chip_lie_on_the_roof():
    hardware = {"extends": round_hardware("torus"), "chip": {"memory_bandwidth": 1e11}}
    plot = roofline_of(hlosim.simulate(module_of(BODY, header=FINISHED), hardware))
    (foot_x, foot_y), (ridge_x, ridge_y), _ = plot.roof
    matmul, add = plot.dots
    assert add.x < ridge_x < matmul.x
    assert matmul.y == pytest.approx(ridge_y)
    assert (add.y - foot_y) / (add.x - foot_x) == pytest.approx(
        (ridge_y - foot_y) / (ridge_x - foot_x)
    )


def test_the_plot_is_a_file_and_on_the_page_and_names_stay_text(cli):
    cli("run", "-", "--out", "out", stdin=text_of(BODY, header=FINISHED).encode())
    tips = ElementTree.parse("out/roofline.svg").iterfind(".//{*}title")
    assert any(tip.text.endswith("<script>&.py:1") for tip in tips)
    assert Path("out/roofline.svg").read_text() in Path("out/report.html").read_text()


def test_a_run_with_no_arithmetic_leaves_no_earlier_plot(cli):
    cli("run", "-", "--out", "out", stdin=text_of(BODY).encode())
    idle = text_of("ROOT x = f32[8] parameter(0)")
    assert cli("run", "-", "--out", "out", stdin=idle.encode()).status == 0
    assert not Path("out/roofline.svg").exists()
