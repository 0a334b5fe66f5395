"""The sizes of well-known models, and of one that a Hugging Face `config.json` describes."""

import json
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import suggest
from hlosim.hlo.text.files import decode_text, read_bytes
from hlosim.hlo.validation import OptionError

_KEYS = ("layers", "d_model", "d_ffn", "heads", "kv_heads", "vocab")


def _sizes(*numbers: int | None, **more: Any) -> dict[str, Any]:
    return dict(zip(_KEYS, numbers, strict=True)) | more


_LLAMA4 = {
    "head_dim": 128,
    "shared_experts": 1,
    "window": 8192,
    "window_kind": "chunked",
    "full_attention_layers": {"start": 3, "step": 4},
}

MODELS = {
    "llama2-7b": _sizes(32, 4096, 11008, 32, 32, 32000),
    "llama3-8b": _sizes(32, 4096, 14336, 32, 8, 128256),
    "llama3-70b": _sizes(80, 8192, 28672, 64, 8, 128256),
    "llama3-405b": _sizes(126, 16384, 53248, 128, 8, 128256),
    "gpt3-175b": _sizes(96, 12288, 49152, 96, 96, 50257, gated=False, tied_embeddings=True)
    | {"rotary": False},
    "mixtral-8x7b": _sizes(32, 4096, 14336, 32, 8, 32000, experts=8, experts_per_token=2),
    "deepseek-v3": _sizes(61, 7168, 18432, 128, 128, 129280, head_dim=128)
    | {
        "latent": {"q_rank": 1536, "kv_rank": 512, "rope_dim": 64, "value_dim": 128},
        "experts": 256,
        "experts_per_token": 8,
        "d_expert": 2048,
        "shared_experts": 1,
        "expert_layers": {"start": 3},
    },
    "qwen3-32b": _sizes(64, 5120, 25600, 64, 8, 151936, head_dim=128),
    "qwen3-235b-a22b": _sizes(94, 4096, 1536, 64, 4, 151936, head_dim=128)
    | {"experts": 128, "experts_per_token": 8},
    "gemma3-27b": _sizes(62, 5376, 21504, 32, 16, 262144, head_dim=128, tied_embeddings=True)
    | {"window": 1024, "full_attention_layers": {"start": 5, "step": 6}},
    "llama4-scout": _sizes(48, 5120, 8192, 40, 8, 202048, experts=16) | _LLAMA4,
    "llama4-maverick": _sizes(48, 5120, 16384, 40, 8, 202048, experts=128, d_expert=8192)
    | _LLAMA4
    | {"expert_layers": {"start": 1, "step": 2}},
    "gpt-oss-120b": _sizes(36, 2880, 2880, 64, 8, 201088, head_dim=64)
    | {"experts": 128, "experts_per_token": 4}
    | {"window": 128, "full_attention_layers": {"start": 1, "step": 2}},
}

_CONFIG_KEYS = {
    "layers": ("num_hidden_layers", "n_layer"),
    "d_model": ("hidden_size", "n_embd"),
    "d_ffn": ("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim"),
    "heads": ("num_attention_heads", "n_head"),
    "kv_heads": ("num_key_value_heads",),
    "head_dim": ("head_dim",),
    "vocab": ("vocab_size",),
    "experts": ("num_local_experts", "num_experts"),
    "experts_per_token": ("num_experts_per_tok",),
    "tied_embeddings": ("tie_word_embeddings",),
}


def _ungated(*numbers: int | None, **more: Any) -> dict[str, Any]:
    return _sizes(*numbers, gated=False, **more)


_GEMMA3 = _sizes(26, 2304, 9216, 8, 4, 262208, head_dim=256, tied_embeddings=True)
_FAMILY_DEFAULTS = {
    "gemma": _sizes(28, 3072, 24576, 16, 16, 256000, head_dim=256, tied_embeddings=True),
    "gemma2": _GEMMA3 | {"vocab": 256000},
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "gpt2": _ungated(12, 768, None, 12, None, 50257, tied_embeddings=True),
    "gpt_bigcode": _ungated(12, 768, None, 12, 1, 50257, tied_embeddings=True),
    "gpt_neox": _ungated(44, 6144, 24576, 64, None, 50432),
    "gptj": _ungated(28, 4096, None, 16, None, 50400),
    "granite": _sizes(32, 4096, 11008, 32, None, 32000),
    "llama": _sizes(32, 4096, 11008, 32, None, 32000),
    "mistral": _sizes(32, 4096, 14336, 32, 8, 32000),
    "mixtral": MODELS["mixtral-8x7b"],
    "nemotron": _ungated(32, 6144, 24576, 48, None, 256000),
    "olmo": _sizes(32, 4096, 11008, 32, None, 50304),
    "olmo2": _sizes(32, 4096, 11008, 32, None, 50304),
    "olmoe": _sizes(16, 2048, 2048, 16, None, 50304, experts=64, experts_per_token=8),
    "opt": _ungated(12, 768, 3072, 12, None, 50272, tied_embeddings=True),
    "phi": _ungated(24, 2048, 8192, 32, None, 51200),
    "phi3": _sizes(32, 3072, 8192, 32, None, 32064),
    "qwen2": _sizes(32, 4096, 22016, 32, 32, 151936),
    "qwen3": _sizes(32, 4096, 22016, 32, 32, 151936, head_dim=128),
    "qwen3_moe": _sizes(24, 2048, 768, 32, 4, 151936, experts=128, experts_per_token=8),
    "starcoder2": _ungated(30, 3072, 12288, 24, 2, 49152, tied_embeddings=True),
}
"""What Hugging Face's transformers takes for a key that a config leaves out, by `model_type`.

None means that the size follows from the others.
"""
_NOT_MODELLED = (
    "kv_lora_rank",
    "n_shared_experts",
    "shared_expert_intermediate_size",
    "is_encoder_decoder",
)
_ALWAYS_SHARE_EXPERTS = ("deepseek_v3", "llama4", "llama4_text")


def model_sizes(name: str, folder: Path, knows_gating: bool = False) -> dict[str, Any]:
    """Return the sizes of a known model, or of the config file or directory of this name."""
    if name.lower() in MODELS:
        return MODELS[name.lower()]
    path = folder / name / "config.json" if (folder / name).is_dir() else folder / name
    if path.suffix != ".json":
        raise OptionError(
            f"`{name}` is neither a known model nor a config.json. {suggest(name, MODELS)}",
            ("model",),
        )
    config = _read_config(path)
    kind = str(config.get("model_type"))
    strange = next((f"`{key}`" for key in _NOT_MODELLED if config.get(key)), None)
    if strange or kind in _ALWAYS_SHARE_EXPERTS:
        raise OptionError(
            f"{path} has {strange or 'a shared expert'}, which the generator cannot model. Give "
            "the sizes of a near equivalent, or capture the real program.",
            ("model",),
        )
    if kind not in _FAMILY_DEFAULTS and not knows_gating:
        raise OptionError(
            f"{path} has the unknown `model_type` `{kind}`. Check that it is a plain decoder, and "
            "say whether its MLP is `gated`: true or false.",
            ("model",),
        )
    sizes: dict[str, Any] = {"gated": True, "tied_embeddings": False} | _FAMILY_DEFAULTS.get(
        kind, {}
    )
    sizes |= _stated_sizes(config, kind)
    if not sizes["gated"] and not sizes.get("d_ffn") and isinstance(sizes["d_model"], int):
        sizes["d_ffn"] = 4 * sizes["d_model"]
    return {key: value for key, value in sizes.items() if value is not None}


def _read_config(path: Path) -> dict[str, Any]:
    """Read a config. A multimodal one keeps its language model under `text_config`."""
    try:
        config = json.loads(decode_text(read_bytes(path), str(path)))
        return dict(config | (config.get("text_config") or {}))
    except json.JSONDecodeError as error:
        raise OptionError(
            f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}, at column "
            f"{error.colno}). Correct it, or download the file again.",
            ("model",),
        ) from None
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise OptionError(
            f"{path} is not a JSON object. Give the model's config.json.", ("model",)
        ) from None


def _stated_sizes(config: dict[str, Any], kind: str) -> dict[str, Any]:
    if kind == "qwen3_moe":  # this is the width of dense layers, which the experts do not have
        config = config | {"intermediate_size": None}
    sizes: dict[str, Any] = {}
    for key, spellings in _CONFIG_KEYS.items():
        if stated := [config[each] for each in spellings if config.get(each) is not None]:
            sizes[key] = stated[0]
    if config.get("multi_query"):
        sizes["kv_heads"] = 1
    elif "multi_query" in config or "num_key_value_heads" in config:
        sizes.setdefault("kv_heads", None)  # false and null both mean one for each head
    return sizes
