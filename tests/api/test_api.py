import pytest

import hlosim
from support import SAMPLES

PATH = SAMPLES / "two-gathers.hlo"


def test_a_module_can_be_swept_like_its_file():
    assert hlosim.sweep(hlosim.parse(PATH.read_bytes())).equals(hlosim.sweep(PATH))


def test_no_function_edits_its_module():
    module = hlosim.load(PATH)
    text = str(module)
    hlosim.simulate(hlosim.transform(module, ["all-gather-cse"]))
    hlosim.simulate(module)
    assert (str(module), module.notes) == (text, [])


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda: hlosim.load(PATH.read_text()), "hlosim.parse"),
        (lambda: hlosim.load(None), "path of a file"),
        (lambda: hlosim.parse(PATH), "hlosim.load"),
        (lambda: hlosim.simulate(PATH), "hlosim.load"),
        (lambda: hlosim.collective_seconds("h100:8", "all-reduce", -1), "not a size"),
        (
            lambda: hlosim.collective_seconds("h100:8", "all-reduce", "1GB", [0, 1]),
            "lists of device",
        ),
    ],
)
def test_a_mix_up_names_its_cure(call, cure):
    with pytest.raises(hlosim.HlosimError, match=cure):
        call()
