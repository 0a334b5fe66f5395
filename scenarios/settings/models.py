"""The sizes of well-known models, and of one that a Hugging Face `config.json` describes."""

import json
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import suggest
from hlosim.hlo.opcodes import family
from hlosim.hlo.text.files import decode_text, read_bytes
from hlosim.hlo.validation import OptionError

_KEYS = ("layers", "d_model", "d_ffn", "heads", "kv_heads", "vocab")


def _sizes(*numbers: int, **more: Any) -> dict[str, Any]:
    return dict(zip(_KEYS, numbers, strict=True)) | more


MODELS = {
    "llama2-7b": _sizes(32, 4096, 11008, 32, 32, 32000),
    "llama3-8b": _sizes(32, 4096, 14336, 32, 8, 128256),
    "llama3-70b": _sizes(80, 8192, 28672, 64, 8, 128256),
    "llama3-405b": _sizes(126, 16384, 53248, 128, 8, 128256),
    "gpt3-175b": _sizes(96, 12288, 49152, 96, 96, 50257, gated=False, tied_embeddings=True),
    "mixtral-8x7b": _sizes(32, 4096, 14336, 32, 8, 32000, experts=8, experts_per_token=2),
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
_GATED = family(
    "gemma gemma2 gemma3 gemma3_text granite llama mistral mixtral olmo olmo2 olmoe phi3 qwen2 "
    "qwen3 qwen3_moe"
)
_UNGATED = family("gpt2 gpt_bigcode gpt_neox gptj nemotron opt phi starcoder2")
_TIED_UNLESS_STATED = ("gemma", "gemma2", "gemma3_text", "gpt2", "gpt_bigcode", "opt", "starcoder2")
_NOT_MODELLED = (
    "kv_lora_rank",
    "n_shared_experts",
    "shared_expert_intermediate_size",
    "is_encoder_decoder",
)


def model_sizes(name: str, folder: Path, knows_gating: bool = False) -> dict[str, Any]:
    if name.lower() in MODELS:
        return MODELS[name.lower()]
    path = folder / name / "config.json" if (folder / name).is_dir() else folder / name
    if path.suffix != ".json":
        raise OptionError(
            f"`{name}` is neither a known model nor a config.json. {suggest(name, MODELS)}",
            ("model",),
        )
    try:
        config = json.loads(decode_text(read_bytes(path), str(path)))
        config = config | config.get("text_config", {})
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise OptionError(
            f"{path} is not a JSON object. Give the model's config.json.", ("model",)
        ) from None
    if strange := next((key for key in _NOT_MODELLED if config.get(key)), None):
        raise OptionError(
            f"{path} has `{strange}`, which the generator cannot model. Give the sizes of a near "
            "equivalent, or capture the real program.",
            ("model",),
        )
    kind = str(config.get("model_type"))
    if kind not in _GATED | _UNGATED and not knows_gating:
        raise OptionError(
            f"{path} has the unknown `model_type` `{kind}`. Check that it is a plain decoder, and "
            "say whether its MLP is `gated`: true or false.",
            ("model",),
        )
    sizes: dict[str, Any] = {
        "gated": kind not in _UNGATED,
        "tied_embeddings": kind in _TIED_UNLESS_STATED,
    }
    for key, spellings in _CONFIG_KEYS.items():
        if stated := [config[each] for each in spellings if config.get(each) is not None]:
            sizes[key] = stated[0]
    if config.get("multi_query"):
        sizes["kv_heads"] = 1
    if kind in _UNGATED and isinstance(sizes.get("d_model"), int):
        sizes.setdefault("d_ffn", 4 * sizes["d_model"])
    return sizes
