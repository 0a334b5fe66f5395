from xml.etree import ElementTree

from matplotlib.figure import Figure

from hlosim.reports.plots.drawing import render
from hlosim.reports.text import printable

NAME = "a\x00\x0b\x1b\ud800\ufffe\uffff--><b"


def test_any_name_gives_a_valid_svg():
    def draw():
        figure = Figure(figsize=(2, 2))
        axes = figure.subplots()
        axes.plot([0, 1], label=NAME)
        axes.set_title(NAME, loc="left")
        axes.set_xlabel(NAME)
        axes.annotate(NAME, (0, 0))
        figure.legend()
        return figure

    svg = render("plot", draw).svg
    assert ElementTree.fromstring(svg).tag.endswith("svg")
    assert svg.count(rb"\ufffe") == 4


def test_xml_allows_every_character_that_is_left():
    text = printable("".join(map(chr, range(0x11000)))).replace("&", "").replace("<", "")
    assert ElementTree.fromstring(f"<a>{text}</a>".encode()).text == text
