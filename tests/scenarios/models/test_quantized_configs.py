"""A quantised config takes the bytes of its checkpoint."""

import json

import pytest

import hlosim
from hlosim.scenarios.models.catalogue import read_transformer

LLAMA_70B = {
    "model_type": "llama",
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
ATTENTION, MLP, TABLE = 2 * 8192 * 128 * 72, 3 * 8192 * 28672, 128256 * 8192
STEP = {"model": ".", "task": "decode", "sequence": 1, "batch": 1}


def read(folder, stated, config=LLAMA_70B, **given):
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": stated}))
    return read_transformer(STEP | given, folder)


def checkpoint_bytes(attention_bits, mlp_bits):
    return 80 * (ATTENTION * attention_bits + MLP * mlp_bits) / 8 + 2 * TABLE * 2


def groups(*weights, **more):
    listed = {f"group_{n}": {"targets": ["Linear"], **group} for n, group in enumerate(weights)}
    return {"quant_method": "compressed-tensors", "config_groups": listed, **more}


FP8 = {"weights": {"num_bits": 8, "type": "float", "strategy": "channel"}}
NVFP4 = {"weights": {"num_bits": 4, "type": "float", "group_size": 16}}
ROWS = {"quant_method": "gptq", "bits": 4, "group_size": -1}
AUTO = ROWS | {"quant_method": "auto-round"}
QUARK = {"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}}}
BNB = {"quant_method": "bitsandbytes", "load_in_4bit": True, "llm_int8_skip_modules": None}


@pytest.mark.parametrize(
    ("stated", "attention_bits", "mlp_bits"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 8.002, 8.002),
        ({"quant_method": "AWQ", "bits": 4, "group_size": 128}, 4 + 20 / 128, 4 + 20 / 128),
        ({"quant_method": "gptq", "bits": 4, "group_size": 32}, 4 + 20 / 32, 4 + 20 / 32),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 8, 8),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*mlp": {}}}, 8, 16),
        (BNB, 4.5, 4.5),
        (BNB | {"bnb_4bit_use_double_quant": True}, 4.125, 4.125),
        (BNB | {"load_in_4bit": False, "load_in_8bit": True}, 8, 8),
        (groups(FP8, ignore=["lm_head", "re:.*mlp.gate$"]), 8, 8),
        (groups(FP8, ignore=["re:language_model.model.layers.*self_attn"]), 16, 8),
        (groups({"weights": {"num_bits": 4, "type": "int", "group_size": 128}}), 4.125, 4.125),
        (groups(NVFP4, FP8 | {"targets": ["re:.*self_attn.*"]}), 8, 4.5),
        (groups({"weights": None}), 16, 16),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*.self_attn*"]}, 16, 4.5),
        ({"quant_method": "modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, 8, 8),
        ({"quant_method": "fbgemm_fp8", "modules_to_not_convert": ["self_attn", "gate"]}, 16, 8),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}}}, 8, 8),
        ({"quant_method": "quanto", "weights": "int8"}, 8, 8),
        ({"quant_method": "awq", "w_bit": 8, "q_group_size": 32}, 8.75, 8.75),
        (ROWS | {"dynamic": {"+:.*mlp.*": {"bits": 8}}}, 4, 8),
        (ROWS | {"dynamic": {".*mlp": {"group_size": 32}, "-:.*": {}}}, 16, 4 + 20 / 32),
        (
            AUTO | {"extra_config": {f"model.layers.{n}.mlp": {"bits": 16} for n in range(80)}},
            4,
            16,
        ),
        (AUTO | {"extra_config": {r".*self_attn\..*": {"bits": 8}}}, 8, 4),
        (AUTO | {"data_type": "mx_fp", "act_bits": 8}, 4.25, 4.25),
        (QUARK | {"layer_quant_config": {"*self_attn*": {"weight": {"dtype": "int4"}}}}, 4, 8),
        (None, 16, 16),
    ],
)
def test_the_bytes_of_each_method(tmp_path, stated, attention_bits, mlp_bits):
    expected = checkpoint_bytes(attention_bits, mlp_bits)
    assert read(tmp_path, stated).least_bytes() == pytest.approx(expected, rel=2e-4)


def test_single_layers_can_be_left_out(tmp_path):
    skipped = [
        "model.layers.1.mlp",
        *(f"model.layers.79.mlp.{x}_proj" for x in ("gate", "up", "down")),
    ]
    spec = read(tmp_path, {"quant_method": "fp8", "modules_to_not_convert": skipped})
    assert spec.least_bytes() == pytest.approx(checkpoint_bytes(8, 8) + 2 * MLP, rel=2e-4)


def test_gpt_oss_has_only_its_experts_in_mxfp4(tmp_path):
    """The counts are gpt-oss-120b's: 116.8 billion parameters in all."""
    spec = read(tmp_path, {"quant_method": "mxfp4"}, {"model_type": "gpt_oss"})
    experts = 36 * 128 * 3 * 2880**2
    expected = experts * 4.25 / 8 + (116_788_838_400 - experts) * 2
    assert spec.least_bytes() == pytest.approx(expected, rel=2e-4)


def test_modelopt_s_own_file_is_read(tmp_path):
    stated = {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["lm_head"]}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(stated))
    assert read(tmp_path, None).least_bytes() == pytest.approx(checkpoint_bytes(4.5, 4.5), rel=2e-4)


@pytest.mark.parametrize(
    "given", [{"task": "train"}, {"weights_dtype": "bf16"}, {"quantization": []}]
)
def test_training_and_a_given_type_pass_over_it(tmp_path, given):
    assert read(tmp_path, {"quant_method": "aqlm"}, **given) == read(tmp_path, None, **given)


@pytest.mark.parametrize(
    ("stated", "named"),
    [
        ({"quant_method": "aqlm"}, "`aqlm`"),
        ({"quant_method": "gptq", "bits": 3}, "3 bits"),
        ({"quant_method": "awq", "group_size": "big"}, "`group_size`"),
        (groups(FP8, ignore=["re:("]), "malformed"),
        ("fp8", "malformed"),
        (groups(FP8 | {"targets": ["LlamaMLP"]}), "`LlamaMLP`"),
        (groups(FP8, ignore=["LlamaAttention"]), "`LlamaAttention`"),
        (groups(FP8 | {"targets": ["re:.*fc1"]}), "`re:.*fc1`"),
        (ROWS | {"weight_bits": 8}, "`weight_bits`"),
        (QUARK | {"layer_type_quant_config": {"Linear": {}}}, "`layer_type_quant_config`"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cure(tmp_path, stated, named):
    with pytest.raises(hlosim.HlosimError, match=rf"config\.json.*{named}.*Give `weights_dtype`"):
        read(tmp_path, stated)


def test_a_width_outside_any_known_section_is_refused(tmp_path):
    with pytest.raises(hlosim.HlosimError, match="`quantization_bit`"):
        read(tmp_path, None, LLAMA_70B | {"quantization_bit": 4})


def test_early_awq_s_own_file_is_read(tmp_path):
    (tmp_path / "quant_config.json").write_text(json.dumps({"w_bit": 8, "q_group_size": -1}))
    assert read(tmp_path, None).least_bytes() == pytest.approx(checkpoint_bytes(8, 8), rel=2e-4)


def test_mlx_has_a_scale_and_a_bias_and_narrows_the_tables_too(tmp_path):
    stated = {"bits": 4, "group_size": 64, "model.layers.0.mlp": False, "lm_head": {"bits": 8}}
    spec = read(tmp_path, stated, LLAMA_70B | {"quantization": stated})
    expected = checkpoint_bytes(4.5, 4.5) + MLP * 11.5 / 8 - TABLE * (1 + 1.5)
    assert spec.least_bytes() == pytest.approx(expected, rel=2e-4)


def test_an_embedding_that_is_a_target_is_narrow(tmp_path):
    spec = read(tmp_path, groups(FP8 | {"targets": ["Linear", "Embedding"]}, ignore=["lm_head"]))
    assert spec.least_bytes() == pytest.approx(checkpoint_bytes(8, 8) - TABLE, rel=2e-4)


def test_experts_take_the_format_of_nearly_all_and_a_real_mixture_is_refused(tmp_path):
    def stored_bytes(ignored):
        stated = groups(FP8, ignore=[f"model.layers.0.mlp.experts.{n}" for n in ignored])
        config = {"model_type": "qwen3_moe", "num_hidden_layers": 1, "num_experts": 128}
        return read(tmp_path, stated, config).least_bytes()

    assert stored_bytes([0]) == stored_bytes([]) < stored_bytes(range(1, 128))
    with pytest.raises(hlosim.HlosimError, match="experts of one layer differ"):
        stored_bytes(range(64, 128))
