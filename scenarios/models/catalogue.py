"""The sizes of well-known models, and of one that a Hugging Face `config.json` describes."""

import math
from pathlib import Path
from typing import Any

from hlosim.hlo.support.errors import suggest
from hlosim.hlo.support.option_checks import OptionError, validated
from hlosim.scenarios.models.architecture import Architecture
from hlosim.scenarios.models.configs import Config
from hlosim.scenarios.models.families import ModelSizes, family_by_keys, named_family, sizes_of
from hlosim.scenarios.models.quantized_configs import read_quantization
from hlosim.scenarios.models.transformer import Transformer

_LLAMA4 = {
    "head_dim": 128,
    "shared_experts": 1,
    "window": 8192,
    "window_kind": "chunked",
    "full_attention_layers": {"start": 3, "step": 4},
}

MODELS = {
    "llama2-7b": sizes_of(32, 4096, 11008, 32, 32, 32000),
    "llama3-8b": sizes_of(32, 4096, 14336, 32, 8, 128256),
    "llama3-70b": sizes_of(80, 8192, 28672, 64, 8, 128256),
    "llama3-405b": sizes_of(126, 16384, 53248, 128, 8, 128256),
    "gpt3-175b": sizes_of(96, 12288, 49152, 96, 96, 50257, gated=False, tied_embeddings=True)
    | {"rotary": False},
    "mixtral-8x7b": sizes_of(32, 4096, 14336, 32, 8, 32000, experts=8, experts_per_token=2),
    "deepseek-v3": sizes_of(61, 7168, 18432, 128, None, 129280, head_dim=128)
    | {
        "latent": {"q_rank": 1536, "kv_rank": 512, "rope_dim": 64, "value_dim": 128},
        "experts": 256,
        "experts_per_token": 8,
        "d_expert": 2048,
        "shared_experts": 1,
        "expert_layers": {"start": 3},
    },
    "qwen3-32b": sizes_of(64, 5120, 25600, 64, 8, 151936, head_dim=128),
    "qwen3-235b-a22b": sizes_of(94, 4096, 1536, 64, 4, 151936, head_dim=128)
    | {"experts": 128, "experts_per_token": 8},
    "gemma3-27b": sizes_of(62, 5376, 21504, 32, 16, 262144, head_dim=128, tied_embeddings=True)
    | {"window": 1024, "full_attention_layers": {"start": 5, "step": 6}},
    "llama4-scout": sizes_of(48, 5120, 8192, 40, 8, 202048, experts=16) | _LLAMA4,
    "llama4-maverick": sizes_of(48, 5120, 16384, 40, 8, 202048, experts=128, d_expert=8192)
    | _LLAMA4
    | {"expert_layers": {"start": 1, "step": 2}},
    "gpt-oss-120b": sizes_of(36, 2880, 2880, 64, 8, 201088, head_dim=64)
    | {"experts": 128, "experts_per_token": 4}
    | {"window": 128, "full_attention_layers": {"start": 1, "step": 2}},
}

_CONFIG_KEYS = {
    "layers": ("num_hidden_layers", "n_layer"),
    "d_model": ("hidden_size", "n_embd"),
    "d_ffn": ("intermediate_size", "n_inner", "ffn_dim"),
    "heads": ("num_attention_heads", "n_head"),
    "kv_heads": ("num_key_value_heads",),
    "head_dim": ("head_dim",),
    "vocab": ("vocab_size",),
    "experts": ("n_routed_experts", "num_local_experts", "num_experts"),
    "experts_per_token": ("num_experts_per_tok", "experts_per_token"),
    "tied_embeddings": ("tie_word_embeddings",),
}


def read_transformer(given: dict[str, Any], folder: Path) -> Transformer:
    """Read a transformer as it is written in a scenario, with the sizes of its `model`."""
    name = str(given.get("model") or "")
    sizes = model_sizes(name, folder, "gated" in given) if name else {}
    if not name or name.lower() in MODELS:
        return validated(Transformer, overridden(sizes, given))
    config = Config(_config_path(name, folder))
    _check_sizes(config, overridden(sizes, given), given)
    spec = validated(Transformer, overridden(sizes, given))
    # Training starts from wide weights, however the checkpoint is published.
    if spec.task == "train" or spec.weights_dtype or "quantization" in given:
        return spec
    stored = {"quantization": read_quantization(config, spec.layers, spec.experts)}
    return validated(Transformer, overridden(sizes, given) | stored)


def _check_sizes(config: Config, settings: dict[str, Any], given: dict[str, Any]) -> None:
    """Check the architecture alone, so that an error names the config and the config's keys."""
    spellings = {
        key: next((name for name in names if name in config), names[0])
        for key, names in _CONFIG_KEYS.items()
        if key not in given
    }
    sizes = {key: value for key, value in settings.items() if key in Architecture.model_fields}
    try:
        validated(Architecture, sizes, spellings)
    except OptionError as error:
        if error.path and error.path[0] in given:
            raise
        raise OptionError(f"{config.path}: {error}", ("model",)) from None


def _config_path(name: str, folder: Path) -> Path:
    if not (path := folder / name).is_dir():
        return path
    configs = (file for file in path.iterdir() if file.name.lower() == "config.json")
    return max(configs, default=path / "config.json")  # in lower case, if there is a choice


def model_sizes(name: str, folder: Path, knows_gating: bool = False) -> ModelSizes:
    """Return the sizes of a known model, or of the config file or directory of this name."""
    if name.lower() in MODELS:
        return MODELS[name.lower()]
    path = _config_path(name, folder)
    if path.suffix.lower() != ".json":
        raise OptionError(
            f"`{name}` is neither a known model nor a config.json. {suggest(name, MODELS)}",
            ("model",),
        )
    config = Config(path)
    kind = str(config.take("model_type"))
    family = named_family(kind, config.take("architectures")) or family_by_keys(config)
    sizes = {"gated": True, "tied_embeddings": False} | family.defaults | _stated_sizes(config)
    for rule in family.rules:
        sizes |= rule(config, {"layers": 0} | sizes)
    config.check_all_is_modelled()
    if sizes.get("experts") not in (None, 1) and "experts_per_token" not in sizes:
        raise config.error("lacks `num_experts_per_tok`, which has no default. Add it.")
    if sizes["gated"] is None and not knows_gating:
        raise config.error(
            f"has the unknown `model_type` `{kind}`. Check that it is a plain decoder, and say "
            "whether its MLP is `gated`: true or false."
        )
    if sizes["gated"] is False and not sizes.get("d_ffn") and isinstance(sizes["d_model"], int):
        sizes["d_ffn"] = 4 * sizes["d_model"]
    return {key: value for key, value in sizes.items() if value is not None}


def _stated_sizes(config: Config) -> ModelSizes:
    """Read the keys that all families have in common."""
    sizes: ModelSizes = {}
    if "multi_query" in config or "num_key_value_heads" in config:
        sizes["kv_heads"] = None  # false and null both mean one for each head
    for spelling in _CONFIG_KEYS["layers"]:  # checked now, since the families' rules count them
        if layers := config.layer_count(spelling, 0, least=1):
            sizes.setdefault("layers", layers)
    for key, spellings in _CONFIG_KEYS.items():
        if stated := [each for each in map(config.take, spellings) if each is not None]:
            sizes[key] = stated[0]
    return sizes | ({"kv_heads": 1} if config.take("multi_query") else {})


def overridden(sizes: ModelSizes, given: dict[str, Any]) -> ModelSizes:
    """Put a user's keys over a model's.

    With fewer layers, the dense ones that come first shrink in proportion. Otherwise a few layers
    of a model of experts would have hardly any.
    """
    merged, sparse, layers = sizes | given, sizes.get("expert_layers", {}), given.get("layers")
    if "latent" in sizes and isinstance(given.get("latent"), dict):
        merged["latent"] = sizes["latent"] | given["latent"]
    begins_dense = "start" in sparse and sparse.get("step", 1) == 1 and "expert_layers" not in given
    if begins_dense and isinstance(layers, int) and 0 < layers < sizes["layers"]:
        dense = math.ceil(sparse["start"] * layers / sizes["layers"])
        merged["expert_layers"] = sparse | {"start": min(dense, layers - 1)}
    return merged
