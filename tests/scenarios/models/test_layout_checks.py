"""A refused layout comes with cures that work."""

import random
import re

import pytest

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.models.transformer import Mesh, Transformer

SOUND = {"sequence": 96, "batch": 48, "layers": 12, "d_model": 48, "d_ffn": 24, "heads": 12}
SOUND |= {"kv_heads": 4, "experts": 6, "sequence_parallel": True}
KEYS = [*Mesh.model_fields, "accumulation", "microbatches", "virtual_stages", "loss_chunks"]


def refusal(settings):
    mesh = {key: value for key, value in settings.items() if key in Mesh.model_fields}
    rest = {key: value for key, value in settings.items() if key not in mesh}
    try:
        Transformer.model_validate(rest | {"mesh": mesh}).check_mesh()
    except SettingError as error:
        return str(error)
    return ""


def cures(message):
    found = re.search(r"of (\w+) that works? (?:is|are) (\d+)(?: and (\d+))?", message)
    values = [{found[1]: int(n)} for n in found.groups()[1:] if n] if found else []
    return values + [{"pad_layers": True}] * ("pad_layers: true" in message)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({"pp": 4, "microbatches": 6}, [{"microbatches": 4}, {"microbatches": 8}]),
        ({"pp": 4, "dp": 8}, [{"batch": 32}, {"batch": 64}]),
        ({"pp": 5}, [{"pp": 4}, {"pp": 8}]),  # padding would leave 48 microbatches on 5 stages
        ({"pp": 3}, [{"pp": 2}, {"pp": 4}, {"pad_layers": True}]),
        ({"tp": 3, "accumulation": 5}, [{"tp": 2}, {"tp": 4}]),  # one fault at a time
    ],
)
def test_the_cures_of_a_layout(layout, expected):
    llama = MODELS["llama3-8b"] | {"sequence": 4096, "batch": 48}
    assert cures(refusal(llama | layout)) == expected


def test_a_cure_passes_every_check_on_its_setting():
    draw, tried = random.Random(0), 0
    for _ in range(300):
        changes = {key: draw.randint(1, 9) for key in draw.sample(KEYS, draw.randint(1, 3))}
        settings = SOUND | changes | {"pipeline": draw.choice(["gpipe", "interleaved"])}
        for cure in cures(refusal(settings)):
            (key,), fault = cure, refusal(settings | cure).partition(". ")[0]
            assert not re.search(rf"\b{key.replace('pad_layers', 'pp')}\b", fault), (settings, cure)
            assert len(changes) > 1 or not fault, (settings, cure)
            tried += 1
    assert tried > 200
