"""A Hugging Face config is read with the defaults of its own family."""

import json

import pytest

import hlosim
from hlosim.scenarios.settings.models import model_sizes
from support import FAULTS


def sizes_of(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return model_sizes(".", folder, knows_gating=True)


def test_gemma_s_nested_config():
    sizes = model_sizes("gemma_config.json", FAULTS)
    keys = ("d_model", "kv_heads", "head_dim", "vocab", "tied_embeddings")
    assert [sizes[key] for key in keys] == [3840, 8, 256, 262208, True]


def test_an_absent_key_takes_the_default_and_a_null_one_does_not(tmp_path):
    assert sizes_of(tmp_path, model_type="qwen3", num_attention_heads=64)["kv_heads"] == 32
    assert "kv_heads" not in sizes_of(tmp_path, model_type="qwen3", num_key_value_heads=None)
    assert sizes_of(tmp_path, model_type="qwen3_moe", intermediate_size=12288)["d_ffn"] == 768


def test_a_shared_expert_that_has_no_key_is_refused(tmp_path):
    with pytest.raises(hlosim.HlosimError, match="a shared expert"):
        sizes_of(tmp_path, model_type="llama4", text_config={"model_type": "llama4_text"})


def test_a_broken_config_is_refused_with_its_line(tmp_path):
    (tmp_path / "config.json").write_text('{\n "model_type": "llama"\n "hidden_size": 8\n}')
    with pytest.raises(hlosim.HlosimError, match=r"config\.json, line 3"):
        model_sizes(".", tmp_path)
