"""The scripts in examples/ run as a user would run them."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.jax
def test_a_jax_function_becomes_a_diff(tmp_path):
    script = [sys.executable, ROOT / "examples" / "jax_to_diff.py"]
    subprocess.run(script, check=True, cwd=tmp_path, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    found = json.loads((tmp_path / "out" / "result.json").read_text())
    before, after = found["before"], found["after"]
    # A layer has two matmuls and four for their gradients. Recomputation repeats the first.
    one_in_each_layer = 16 * 2 * 32768 * 2048 * 8192
    assert before["flops"] == pytest.approx(6 * one_in_each_layer, rel=0.02)
    assert after["flops"] == pytest.approx(7 * one_in_each_layer, rel=0.02)
    assert after["peak_memory_bytes"] < before["peak_memory_bytes"] / 2
