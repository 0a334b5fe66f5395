"""The scripts in examples/ run as a user would run them."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata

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


@pytest.fixture
def without_network():
    """MaxText's libraries ask a cloud's metadata address, so it never runs with a network."""
    if not any(metadata.distributions(name="maxtext")):
        pytest.skip("needs MaxText: pip install 'maxtext[cuda12]'")
    command = ["unshare", "--map-current-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs `unshare --net`, to keep MaxText off the network")
    return command


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "experts_per_token"),
    [
        ("model_name=llama2-7b", 1),
        (
            "model_name=mixtral-8x7b ici_expert_parallelism=8 sparse_matmul=false capacity_factor=1",
            2,
        ),
    ],
)
def test_maxtexts_keys_become_a_sweep(without_network, tmp_path, model, experts_per_token):
    keys = "override_model_config=true base_num_decoder_layers=2 max_target_length=1024"
    script = [sys.executable, ROOT / "examples" / "maxtext.py", "h100:2x8"]
    subprocess.run(
        [*without_network, *script, *model.split(), *keys.split(), "per_device_batch_size=1,4"],
        check=True,
        cwd=tmp_path,
        env=os.environ | {"HLOSIM_CACHE": str(tmp_path / "cache")},
    )
    found = json.loads((tmp_path / "out" / "result.json").read_text())
    width, hidden, kv_width = (4096, 11008, 4096) if experts_per_token == 1 else (4096, 14336, 1024)
    layer = 2 * width * (width + kv_width) + 3 * width * hidden * experts_per_token
    # A weight costs a token 6 FLOPs. Recomputation adds up to 2, and routing a little.
    weights = 6 * (2 * layer + width * 32000) * 1024
    # MaxText does not shard its Pallas attention, so each of 16 GPUs does everyone's. It is causal,
    # and a layer's forward, recomputed and backward kernels come to 4.5 forward ones.
    attention = 16 * 2 * 4.5 * (4 * 1024**2 * width) / 2
    for batch, point in zip((1, 4), found["points"], strict=True):
        assert point["devices"] == 16
        assert weights < point["flops"] / batch - attention < 1.4 * weights
    assert found["recommended"] == 1  # the longer step does more tokens a second
