"""Stored entries are found by these texts, which are what the releases hashed."""

import sys
from dataclasses import fields

import pytest

from hlosim.scenarios.compilers.keys import capture_key, compile_key
from hlosim.scenarios.compilers.records import Delivery, Program, Request, Topology

TOPOLOGY = Topology("tpu", "v5e:2x2", {"n": 1}, 4, "four")
REQUEST = Request("a.py", "step", {"d": "it's"}, "here", TOPOLOGY)
PROGRAM = Program("HloModule\n", TOPOLOGY, 1, 4, True, [{"x": True}], [])
DELIVERY = Delivery({"XLA_FLAGS": "--a"}, {"b": 2}, {"f": b"1"})
TOPOLOGY_TEXT = (
    "Topology(platform='tpu', name='v5e:2x2', options={'n': 1}, devices=4, label='four')"
)
DELIVERY_TEXT = "Delivery(variables={'XLA_FLAGS': '--a'}, options={'b': 2}, files={'f': b'1'})"


def test_the_key_of_a_capture():
    given = ({"jax": "0.8"}, {"JAX_X": "1", "HOME": "home"})
    plain = (
        "(Request(file='a.py', function='step', arguments={'d': \"it's\"}, folder='here', "
        f"topology={TOPOLOGY_TEXT}), [('hlosim', '0.1.0'), ('jax', '0.8')], [('JAX_X', '1')], "
        f"{sys.prefix!r}, {sys.version!r})"
    )
    assert capture_key(REQUEST, Delivery(), *given) == plain
    assert capture_key(REQUEST, DELIVERY, *given) == f"({plain}, {DELIVERY_TEXT})"


def test_the_key_of_a_compile():
    assert compile_key(PROGRAM, DELIVERY, {"jax": "0.8"}) == (
        f"(Program(text='HloModule\\n', topology={TOPOLOGY_TEXT}, replicas=1, partitions=4, "
        "is_partitioned=True, argument_attributes=[{'x': True}], result_attributes=[]), "
        f"{DELIVERY_TEXT}, [('jax', '0.8')])"
    )


@pytest.mark.parametrize("record", [Topology, Request, Program, Delivery])
def test_no_field_is_left_out_of_the_keys(record):
    texts = capture_key(REQUEST, DELIVERY, {}, {}) + compile_key(PROGRAM, DELIVERY, {})
    assert [field.name for field in fields(record) if f"{field.name}=" not in texts] == []
