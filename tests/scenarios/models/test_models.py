"""A Hugging Face config is read with the defaults of its own family."""

import json

import pytest

import hlosim
from hlosim.scenarios.models.catalogue import MODELS, model_sizes, overridden, read_transformer
from hlosim.scenarios.models.transformer import Transformer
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


def spec_of(sizes):
    return Transformer.model_validate(sizes | {"sequence": 16384, "batch": 1})


def qwen(layers, d_model, d_ffn, kv_heads):
    return {
        "num_hidden_layers": layers,
        "hidden_size": d_model,
        "intermediate_size": d_ffn,
        "num_attention_heads": 64,
        "num_key_value_heads": kv_heads,
        "head_dim": 128,
        "sliding_window": None,
        "use_sliding_window": False,
        "max_window_layers": layers,
    }


def nested(family, **keys):
    vision = {"hidden_size": 1408, "intermediate_size": 5632, "num_hidden_layers": 34}
    text = {"model_type": f"{family}_text", **keys}
    return {"model_type": family, "vision_config": vision, "text_config": text}


PLAIN = {"model_type": "new", "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
CONFIGS = {
    "deepseek-v3": {
        "model_type": "deepseek_v3",
        "head_dim": 64,
        "moe_layer_freq": 1,
        "n_routed_experts": 256,
        "num_nextn_predict_layers": 1,
        "quantization_config": {"quant_method": "fp8"},
    },
    "qwen3-32b": {"model_type": "qwen3", **qwen(64, 5120, 25600, 8)},
    "qwen3-235b-a22b": {
        "model_type": "qwen3_moe",
        "moe_intermediate_size": 1536,
        "mlp_only_layers": [],
        **qwen(94, 4096, 12288, 4),
    },
    "gemma3-27b": nested(
        "gemma3",
        num_hidden_layers=62,
        hidden_size=5376,
        intermediate_size=21504,
        num_attention_heads=32,
        num_key_value_heads=16,
        head_dim=128,
        sliding_window=1024,
    ),
    "llama4-scout": nested("llama4", no_rope_layers=[], intermediate_size_mlp=16384),
    "llama4-maverick": nested(
        "llama4",
        num_local_experts=128,
        interleave_moe_layer_step=2,
        no_rope_layers=[1, 1, 1, 0] * 12,
    ),
    "gpt-oss-120b": {
        "model_type": "gpt_oss",
        "experts_per_token": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 18,
    },
}


@pytest.mark.parametrize(
    ("name", "parameters", "with_experts", "window", "full"),
    [
        ("deepseek-v3", 671_025_397_760, range(3, 61), None, range(61)),
        ("qwen3-32b", 32_761_446_400, [], None, range(64)),
        ("qwen3-235b-a22b", 235_092_836_352, range(94), None, range(94)),
        ("gemma3-27b", 27_007_647_744, [], (1024, "sliding"), range(5, 62, 6)),
        ("llama4-scout", 107_769_364_480, range(48), (8192, "chunked"), range(3, 48, 4)),
        ("llama4-maverick", 400_711_352_320, range(1, 48, 2), (8192, "chunked"), range(3, 48, 4)),
        ("gpt-oss-120b", 116_788_838_400, range(36), (128, "sliding"), range(1, 36, 2)),
    ],
)
def test_a_model_by_name_and_by_config(tmp_path, name, parameters, with_experts, window, full):
    """The expected counts leave out the norms."""
    for spec in map(spec_of, [MODELS[name], sizes_of(tmp_path, **CONFIGS[name])]):
        kinds = list(enumerate(spec.layer_kinds))
        assert spec.parameters == pytest.approx(parameters, rel=1e-4)
        assert [n for n, kind in kinds if kind.has_experts] == list(with_experts)
        assert [n for n, kind in kinds if not kind.window] == list(full)
        assert (spec.window and (spec.window, spec.window_kind)) == window


@pytest.mark.parametrize(
    ("config", "letters"),
    [
        ({"model_type": "qwen3_moe", "decoder_sparse_step": 2, "mlp_only_layers": [3]}, "dedddede"),
        ({"model_type": "qwen3_moe", "num_experts": 0}, "dddddddd"),
        ({"model_type": "qwen3_moe", "use_sliding_window": True}, "EEEEEEEE"),
        ({"model_type": "qwen3", "use_sliding_window": True, "max_window_layers": 5}, "dddddDDD"),
        ({"model_type": "qwen3", "sliding_window": 64, "max_window_layers": 5}, "dddddddd"),
        ({"model_type": "llama4_text", "moe_layers": [0, 1, 7]}, "EEDdDDDe"),
        ({"model_type": "llama4_text", "attention_chunk_size": None}, "eeeeeeee"),
        ({"model_type": "gemma3_text", "sliding_window_pattern": 3}, "DDdDDdDD"),
        (
            {"model_type": "qwen2_moe", "use_sliding_window": True, "max_window_layers": 4},
            "EeEeeeee",
        ),
        ({"model_type": "glm4_moe", "head_dim": 128}, "deeeeeee"),
        ({"model_type": "gemma3_text", "sliding_window_pattern": "LLLG"}, "DDDdDDDd"),
        (PLAIN | {"sliding_window": 64, "sliding_window_pattern": "GLLG"}, "dDDddDDd"),
        (PLAIN | {"sliding_window": 64, "sliding_window_pattern": 2}, "DdDdDdDd"),
        (PLAIN | {"sliding_window": None, "sliding_window_pattern": "LLLG"}, "dddddddd"),
        (PLAIN | {"sliding_window": 64, "max_window_layers": 2}, "dddddddd"),
        (
            PLAIN
            | {"sliding_window": 64, "sliding_window_pattern": 2}
            | {"layer_types": ["full_attention"] + ["sliding_attention"] * 7},
            "dDDDDDDD",
        ),
        ({"model_type": "cohere2", "order_of_interleaved_layers": "local_attn_first"}, "DDDdDDDd"),
        ({"model_type": "olmo3"}, "DDDdDDDd"),
        ({"model_type": "smollm3", "use_sliding_window": True, "sliding_window": 64}, "dddDdddD"),
        ({"model_type": "gemma2"}, "DdDdDdDd"),
        ({"model_type": "mistral"}, "DDDDDDDD"),
        ({"model_type": "mistral", "sliding_window": None}, "dddddddd"),
        ({"model_type": "deepseek_v3", "first_k_dense_replace": 1}, "deeeeeee"),
    ],
)
def test_the_layers_of_a_config(tmp_path, config, letters):
    """A layer is dense or has experts, and a capital letter gives it a window."""
    kinds = spec_of(sizes_of(tmp_path, num_hidden_layers=8, **config)).layer_kinds
    assert [(kind.has_experts, bool(kind.window)) for kind in kinds] == [
        (letter in "eE", letter.isupper()) for letter in letters
    ]


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "deepseek_v3", "index_topk": 2048}, "`index_topk`"),
        ({"model_type": "deepseek_v3", "moe_layer_freq": 2}, "`moe_layer_freq`"),
        ({"model_type": "llama", "kv_lora_rank": 512}, "`kv_lora_rank`.* with `latent` among"),
        ({"model_type": "llama", "n_shared_experts": 1}, "with `shared_experts` among"),
        (PLAIN | {"kv_lora_rank": 512, "q_lora_rank": None}, "lacks `qk_nope_head_dim`"),
        (PLAIN | {"num_experts": 8}, "lacks `num_experts_per_tok`"),
        ({"model_type": "deepseek_v2"}, "lacks `num_experts_per_tok`"),
        ({"model_type": "qwen2_moe", "shared_expert_intermediate_size": 8}, "`shared_expert_"),
        ({"model_type": "jamba", "mamba_d_state": 16}, "`mamba_d_state`"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "`is_encoder_decoder`"),
        (nested("gemma3", num_kv_shared_layers=10), "`num_kv_shared_layers`"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 32}, "`linear_attention`"),
        ({"model_type": "gpt_oss", "layer_types": ["full_attention"]}, "each in `layer_types`"),
        (nested("gemma3", sliding_window_pattern="often"), "'often' for `sliding_window_pattern`"),
        ({"model_type": "qwen3_moe", "num_hidden_layers": 10**12}, "from 1 to 10000"),
    ],
)
def test_a_key_that_is_not_modelled_is_refused_by_name(tmp_path, config, named):
    with pytest.raises(hlosim.HlosimError, match=named):
        sizes_of(tmp_path, **config)


def test_keys_that_are_off_or_cost_nothing_are_let_through(tmp_path):
    more = {"add_cross_attention": False, "moe_aux_loss_coeff": 0.01, "rope_theta": 500000}
    assert sizes_of(tmp_path, model_type="llama", **more) == sizes_of(tmp_path, model_type="llama")


@pytest.mark.parametrize(
    ("name", "given", "letters"),
    [
        ("deepseek-v3", {"layers": 4}, "deee"),
        ("deepseek-v3", {"layers": 1}, "e"),
        ("deepseek-v3", {"layers": 4, "expert_layers": {"start": 3}}, "ddde"),
        ("deepseek-v3", {"layers": 64}, "ddd" + "e" * 61),
        ("llama4-maverick", {"layers": 4}, "dede"),
    ],
)
def test_another_depth_keeps_the_character_of_the_model(name, given, letters):
    kinds = spec_of(overridden(MODELS[name], given)).layer_kinds
    assert "".join("e" if kind.has_experts else "d" for kind in kinds) == letters


def test_one_latent_size_can_be_overridden():
    latent = spec_of(overridden(MODELS["deepseek-v3"], {"latent": {"kv_rank": 256}})).latent
    assert (latent.q_rank, latent.kv_rank) == (1536, 256)


def test_a_broken_config_is_refused_with_its_line(tmp_path):
    (tmp_path / "config.json").write_text('{\n "model_type": "llama"\n "hidden_size": 8\n}')
    with pytest.raises(hlosim.HlosimError, match=r"config\.json, line 3"):
        model_sizes(".", tmp_path)


DEEPSEEK_V2_LITE = {
    "model_type": "deepseek_v2",
    "num_hidden_layers": 27,
    "hidden_size": 2048,
    "intermediate_size": 10944,
    "num_attention_heads": 16,
    "moe_intermediate_size": 1408,
    "first_k_dense_replace": 1,
    "num_experts_per_tok": 6,
    "n_shared_experts": 2,
    "kv_lora_rank": 512,
    "q_lora_rank": None,
}


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (DEEPSEEK_V2_LITE, 15.7),
        ({"model_type": "glm4_moe", "head_dim": 128, "num_nextn_predict_layers": 1}, 106),
        ({"model_type": "qwen2_moe", "shared_expert_intermediate_size": 5632}, 14.3),
    ],
    ids=["DeepSeek-V2-Lite", "GLM-4.5-Air", "Qwen1.5-MoE-A2.7B"],
)
def test_a_config_has_the_published_size(tmp_path, config, billions):
    assert spec_of(sizes_of(tmp_path, **config)).parameters == pytest.approx(billions * 1e9, 0.01)


@pytest.mark.parametrize(
    "renamed",
    [
        {"architectures": ["DeepseekV2ForCausalLM"]},
        {"num_experts": 64, "vocab_size": 102400, "tie_word_embeddings": False}
        | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128},
    ],
    ids=["by its class", "by its keys"],
)
def test_a_family_is_known_under_another_name(tmp_path, renamed):
    known = spec_of(sizes_of(tmp_path, **DEEPSEEK_V2_LITE))
    config = DEEPSEEK_V2_LITE | {"model_type": "new"} | renamed
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert spec_of(model_sizes(".", tmp_path)) == known


@pytest.mark.parametrize(
    ("config", "is_tied"),
    [
        (PLAIN, True),
        (PLAIN | {"tie_word_embeddings": False}, False),
        (PLAIN | {"architectures": ["LlamaForCausalLM"]}, False),
        ({"model_type": "cohere"}, True),
    ],
)
def test_embeddings_are_tied_as_in_transformers(tmp_path, config, is_tied):
    assert sizes_of(tmp_path, **config)["tied_embeddings"] is is_tied


@pytest.mark.parametrize("name", ["Config.JSON", "."])
def test_a_config_s_name_may_have_capitals(tmp_path, name):
    (tmp_path / "Config.JSON").write_text('{"model_type": "llama", "num_hidden_layers": 3}')
    assert model_sizes(name, tmp_path)["layers"] == 3


@pytest.mark.parametrize(
    ("config", "given", "message"),
    [
        ({"hidden_size": "wide"}, {}, r"config\.json: `hidden_size` cannot be `wide`"),
        ({"model_type": "gpt2", "n_embd": 0}, {}, r"config\.json: `n_embd` cannot be `0`"),
        ({"num_attention_heads": 7}, {}, "json: `num_attention_heads` must divide `hidden_size`"),
        ({"num_hidden_layers": 0}, {}, "json has 0 for `num_hidden_layers`"),
        ({"model_type": "deepseek_v3", "kv_lora_rank": 0}, {}, "json has 0 for `kv_lora_rank`"),
        ({}, {"d_model": 0}, "^`d_model` cannot be `0`"),
    ],
)
def test_a_bad_value_is_named_where_it_was_written(tmp_path, config, given, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | config))
    with pytest.raises(hlosim.HlosimError, match=message):
        read_transformer({"model": ".", "sequence": 8, "batch": 1} | given, tmp_path)


def test_an_unknown_model_is_refused_with_every_known_one(tmp_path):
    with pytest.raises(hlosim.HlosimError, match=", ".join(MODELS)):
        model_sizes("zzz", tmp_path)
