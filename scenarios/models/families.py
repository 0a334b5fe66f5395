"""The default sizes and layer pattern of each family (`model_type`) of Hugging Face configs.

The defaults and the rules are those of Hugging Face's transformers library.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from hlosim.scenarios.models.architecture import layer_set
from hlosim.scenarios.models.configs import Config

ModelSizes = dict[str, Any]
ConfigRule = Callable[[Config, ModelSizes], ModelSizes]
"""A rule reads a family's own keys, and gives the sizes that they add to the common ones."""

_KEYS = ("layers", "d_model", "d_ffn", "heads", "kv_heads", "vocab")
_PATTERN_KEYS = ("sliding_window_pattern", "_sliding_window_pattern", "global_attn_every_n_layers")
_LATENT_KEYS = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
_LAYER_TYPES = ("full_attention", "sliding_attention", "chunked_attention")


def sizes_of(*numbers: int | None, **more: Any) -> ModelSizes:
    return dict(zip(_KEYS, numbers, strict=True)) | more


class Family(NamedTuple):
    """The configs of one `model_type`."""

    defaults: ModelSizes
    """The sizes that a config may leave out. None means that one follows from the others."""
    rules: tuple[ConfigRule, ...] = ()


def _every(step: int) -> dict[str, int]:
    return {"start": step - 1, "step": step}


def _layer_types(config: Config, layers: int, known: tuple[str, ...]) -> list[Any]:
    types = config.per_layer("layer_types", layers)
    for each in types:
        if each not in known:
            raise config.unmodelled(f"`{each}` in `layer_types`")
    return types


def _windowed(
    config: Config,
    sizes: ModelSizes,
    window: int | None,
    full: dict[str, Any] | None = None,
    kind: str = "sliding",
) -> ModelSizes:
    """Give the window to all but the `full` layers, unless `layer_types` says otherwise."""
    if types := _layer_types(config, sizes["layers"], ("full_attention", f"{kind}_attention")):
        numbers = [n for n, each in enumerate(types) if each == "full_attention"]
        full = layer_set(numbers, len(types))
    return {"window": window, "window_kind": kind, "full_attention_layers": full} if window else {}


def _patterned(config: Config, layers: int, full: dict[str, Any] | None) -> dict[str, Any] | None:
    """Read which layers have full attention, from a period or a string of L (local) and G."""
    for key in _PATTERN_KEYS:
        pattern = config.take(key)
        if type(pattern) is int and pattern > 0:
            full = _every(pattern)
        elif isinstance(pattern, str) and re.fullmatch("[LG]+", letters := pattern.upper()):
            numbers = [n for n in range(layers) if letters[n % len(letters)] == "G"]
            full = layer_set(numbers, layers)
        elif pattern:
            raise config.error(
                f"has {pattern!r} for `{key}`. Give a period such as 4, or letters such as LLLG."
            )
    if config.take("order_of_interleaved_layers", "local_attn_first") != "local_attn_first":
        raise config.unmodelled("an `order_of_interleaved_layers` with full attention first")
    return full


def _sliding(default: int | None = None, full: dict[str, int] | None = None) -> ConfigRule:
    def rule(config: Config, sizes: ModelSizes) -> ModelSizes:
        window = config.optional("sliding_window", default)
        is_used = config.take("use_sliding_window", True)
        stated = _patterned(config, sizes["layers"], full)
        return _windowed(config, sizes, window if is_used else None, stated)

    return rule


def _no_window(config: Config, sizes: ModelSizes) -> ModelSizes:
    """Ignore the sliding-window keys, as transformers does in a family that has no window."""
    config.skip("sliding_window", "use_sliding_window", "max_window_layers", *_PATTERN_KEYS)
    _layer_types(config, sizes["layers"], _LAYER_TYPES)
    return {}


def _smollm3_window(config: Config, sizes: ModelSizes) -> ModelSizes:
    """Give the window, if it is in use, to the layers that have no rotary encoding."""
    layers, step = sizes["layers"], config.layer_count("no_rope_layer_interval", 4, least=1)
    has_rope = config.per_layer("no_rope_layers", layers) or [(n + 1) % step for n in range(layers)]
    window = config.optional("sliding_window", None)
    config.skip("max_window_layers")
    full = layer_set([n for n in range(layers) if has_rope[n]], layers)
    return _windowed(config, sizes, window if config.take("use_sliding_window") else None, full)


def _qwen_window_size(config: Config) -> int | None:
    window = config.optional("sliding_window", 4096)
    return window if config.take("use_sliding_window") else None


def _qwen_window(config: Config, sizes: ModelSizes) -> ModelSizes:
    full = {"stop": config.layer_count("max_window_layers", 28)}
    return _windowed(config, sizes, _qwen_window_size(config), full)


def _qwen2_moe_window(config: Config, sizes: ModelSizes) -> ModelSizes:
    sliding = range(0, config.layer_count("max_window_layers", 28), 2)
    full = layer_set([n for n in range(sizes["layers"]) if n not in sliding], sizes["layers"])
    return _windowed(config, sizes, _qwen_window_size(config), full)


def _qwen3_moe_window(config: Config, sizes: ModelSizes) -> ModelSizes:
    return {"window": _qwen_window_size(config)} | _no_window(config, sizes)


def _llama4_window(config: Config, sizes: ModelSizes) -> ModelSizes:
    full: dict[str, Any] = _every(config.layer_count("no_rope_layer_interval", 4, least=1))
    if chunked := config.per_layer("no_rope_layers", sizes["layers"]):  # despite its name
        full = layer_set([n for n, each in enumerate(chunked) if not each], len(chunked))
    return _windowed(config, sizes, config.optional("attention_chunk_size", 8192), full, "chunked")


def _mixed(
    sizes: ModelSizes, dense: int | None, expert: int, layers: dict[str, Any], shared: int = 0
) -> ModelSizes:
    """Give the sizes of a model in which these layers have experts, and the others an MLP."""
    if not sizes.get("experts"):
        return {"d_ffn": dense, "experts": 1, "experts_per_token": 1}
    if layers == _every(1):
        return {"d_ffn": expert, "shared_experts": shared}
    return {"d_ffn": dense, "d_expert": expert, "shared_experts": shared, "expert_layers": layers}


def _deepseek_experts(dense_layers: int, width: int, shared: int) -> ConfigRule:
    """Read experts as DeepSeek arranges them. The arguments are the family's defaults."""

    def rule(config: Config, sizes: ModelSizes) -> ModelSizes:
        config.skip("num_nextn_predict_layers", "num_mtp_layers")  # nor does transformers run them
        if config.take("moe_layer_freq", 1) != 1:
            raise config.unmodelled("a `moe_layer_freq` other than 1")
        layers = {"start": config.layer_count("first_k_dense_replace", dense_layers), "step": 1}
        expert = config.number("moe_intermediate_size", width)
        count = config.optional("n_shared_experts", shared) or 0
        return _mixed(sizes, sizes.get("d_ffn"), expert, layers, count)

    return rule


def _qwen_expert_layers(config: Config, sizes: ModelSizes) -> dict[str, Any]:
    step = config.layer_count("decoder_sparse_step", 1, least=1)
    if dense := config.layer_numbers("mlp_only_layers"):
        numbers = sorted({*range(step - 1, sizes["layers"], step)} - {*dense})
        return layer_set(numbers, sizes["layers"])
    return _every(step)


def _qwen2_experts(config: Config, sizes: ModelSizes) -> ModelSizes:
    """Read the one wide shared expert as several of the usual width, which is the same MLP."""
    expert = config.number("moe_intermediate_size", 1408)
    shared, rest = divmod(config.number("shared_expert_intermediate_size", 5632, least=0), expert)
    if rest:
        raise config.unmodelled("a `shared_expert_intermediate_size` of a fraction of experts")
    return _mixed(sizes, sizes.get("d_ffn"), expert, _qwen_expert_layers(config, sizes), shared)


def _qwen3_experts(config: Config, sizes: ModelSizes) -> ModelSizes:
    expert = config.number("moe_intermediate_size", 768)
    return _mixed(sizes, sizes.get("d_ffn"), expert, _qwen_expert_layers(config, sizes))


def _llama4_experts(config: Config, sizes: ModelSizes) -> ModelSizes:
    layers: dict[str, Any] = _every(config.layer_count("interleave_moe_layer_step", 1, least=1))
    if (numbers := config.layer_numbers("moe_layers")) is not None:
        layers = layer_set(numbers, sizes["layers"])
    return _mixed(sizes, config.number("intermediate_size_mlp", 16384), sizes["d_ffn"], layers, 1)


def _only_experts(config: Config, sizes: ModelSizes) -> ModelSizes:
    return {"d_ffn": config.optional("moe_intermediate_size", None) or sizes.get("d_ffn")}


def _latent(config: Config, sizes: ModelSizes) -> ModelSizes:
    """Read latent attention. In this family `head_dim` is only the rotary part, so it is unused."""
    latent = {
        "q_rank": config.optional("q_lora_rank", 1536),
        "kv_rank": config.number("kv_lora_rank", 512),
        "rope_dim": config.number("qk_rope_head_dim", 64),
        "value_dim": config.number("v_head_dim", 128),
    }
    config.skip("qk_head_dim")  # the sum of the two parts
    return {"latent": latent, "head_dim": config.number("qk_nope_head_dim", 128)}


def _plain(*numbers: int | None, window: ConfigRule = _no_window, **more: Any) -> Family:
    return Family(sizes_of(*numbers, **more), (window,))


_GPT2: ModelSizes = {"gated": False, "tied_embeddings": True, "rotary": False}
_GEMMA: ModelSizes = {"head_dim": 256, "tied_embeddings": True}
_GEMMA3 = _plain(26, 2304, 9216, 8, 4, 262208, window=_sliding(4096, _every(6)), **_GEMMA)
_LLAMA4 = Family(
    sizes_of(48, 5120, 8192, 40, 8, 202048, head_dim=128, experts=16, experts_per_token=1),
    (_llama4_experts, _llama4_window),
)

FAMILIES = {
    "apertus": _plain(32, 4096, 14336, 32, None, 131072, gated=False),
    "arcee": _plain(32, 2560, 18432, 32, None, 32000, gated=False),
    "cohere": _plain(40, 8192, 22528, 64, None, 256000, tied_embeddings=True),
    "cohere2": _plain(
        40, 8192, 22528, 64, None, 256000, window=_sliding(4096, _every(4)), tied_embeddings=True
    ),
    "deepseek_v2": Family(
        sizes_of(32, 4096, 11008, 32, None, 102400, experts=64),
        (_deepseek_experts(0, 1407, 2), _latent, _no_window),
    ),
    "deepseek_v3": Family(
        sizes_of(61, 7168, 18432, 128, 128, 129280, experts=256, experts_per_token=8),
        (_deepseek_experts(3, 2048, 1), _latent, _no_window),
    ),
    "ernie4_5": _plain(18, 1024, 3072, 16, 2, 103424, head_dim=128, tied_embeddings=True),
    "exaone4": _plain(32, 4096, 16384, 32, 32, 102400, window=_sliding(4096, _every(4))),
    "gemma": _plain(28, 3072, 24576, 16, 16, 256000, **_GEMMA),
    "gemma2": _plain(26, 2304, 9216, 8, 4, 256000, window=_sliding(4096, _every(2)), **_GEMMA),
    "gemma3": _GEMMA3,
    "gemma3_text": _GEMMA3,
    "glm": _plain(40, 4096, 13696, 32, 2, 151552, head_dim=128),
    "glm4": _plain(40, 4096, 13696, 32, 2, 151552, head_dim=128),
    "glm4_moe": Family(
        sizes_of(46, 4096, 10944, 96, 8, 151552, experts=128, experts_per_token=8),
        (_deepseek_experts(1, 1408, 1), _no_window),
    ),
    "gpt2": _plain(12, 768, None, 12, None, 50257, **_GPT2),
    "gpt_bigcode": _plain(12, 768, None, 12, 1, 50257, **_GPT2),
    "gpt_neox": _plain(44, 6144, 24576, 64, None, 50432, gated=False),
    "gpt_oss": Family(
        sizes_of(36, 2880, 2880, 64, 8, 201088, head_dim=64, experts=128, experts_per_token=4),
        (_sliding(128, _every(2)),),
    ),
    "gptj": _plain(28, 4096, None, 16, None, 50400, gated=False),
    "granite": _plain(32, 4096, 11008, 32, None, 32000),
    "granitemoe": _plain(32, 4096, 11008, 32, None, 32000, experts=8, experts_per_token=2),
    "helium": _plain(24, 2560, 7040, 20, 20, 48000, head_dim=128),
    "llama": _plain(32, 4096, 11008, 32, None, 32000),
    "llama4": _LLAMA4,
    "llama4_text": _LLAMA4,
    "ministral": _plain(32, 4096, 14336, 32, 8, 32000, window=_sliding(4096)),
    "ministral3": _plain(34, 4096, 14336, 32, 8, 131072, window=_sliding(), head_dim=128),
    "mistral": _plain(32, 4096, 14336, 32, 8, 32000, window=_sliding(4096)),
    "mixtral": Family(
        sizes_of(32, 4096, 14336, 32, 8, 32000, experts=8, experts_per_token=2), (_sliding(),)
    ),
    "nemotron": _plain(32, 6144, 24576, 48, None, 256000, gated=False),
    "olmo": _plain(32, 4096, 11008, 32, None, 50304),
    "olmo2": _plain(32, 4096, 11008, 32, None, 50304),
    "olmo3": _plain(32, 4096, 11008, 32, None, 50304, window=_sliding(4096, _every(4))),
    "olmoe": _plain(16, 2048, 2048, 16, None, 50304, experts=64, experts_per_token=8),
    "opt": _plain(12, 768, 3072, 12, None, 50272, **_GPT2),
    "phi": _plain(24, 2048, 8192, 32, None, 51200, gated=False),
    "phi3": _plain(32, 3072, 8192, 32, None, 32064, window=_sliding()),
    "phimoe": _plain(
        32, 4096, 6400, 32, 8, 32064, window=_sliding(), experts=16, experts_per_token=2
    ),
    "qwen2": _plain(32, 4096, 22016, 32, 32, 151936, window=_qwen_window),
    "qwen2_moe": Family(
        sizes_of(24, 2048, 5632, 16, 16, 151936, experts=60, experts_per_token=4),
        (_qwen2_experts, _qwen2_moe_window),
    ),
    "qwen3": _plain(32, 4096, 22016, 32, 32, 151936, window=_qwen_window, head_dim=128),
    "qwen3_moe": Family(
        sizes_of(24, 2048, 6144, 32, 4, 151936, experts=128, experts_per_token=8),
        (_qwen3_experts, _qwen3_moe_window),
    ),
    "seed_oss": _plain(64, 4096, 27648, 80, 8, 155136, head_dim=128),
    "smollm3": _plain(36, 2048, 11008, 16, 4, 128256, window=_smollm3_window, tied_embeddings=True),
    "stablelm": _plain(32, 2560, 6912, 32, 32, 50304),
    "starcoder2": _plain(
        30, 3072, 12288, 24, 2, 49152, window=_sliding(), gated=False, tied_embeddings=True
    ),
}


def named_family(model_type: str, architectures: Any) -> Family | None:
    """Find a family by its name, or by the name of a class such as `DeepseekV3ForCausalLM`."""
    by_class = {name.replace("_", ""): family for name, family in FAMILIES.items()}
    classes = architectures if isinstance(architectures, list) else [architectures]
    stems = (re.sub("For[A-Z].*|(LMHead)?Model$", "", str(name)).lower() for name in classes)
    return FAMILIES.get(model_type.lower()) or next(filter(None, map(by_class.get, stems)), None)


def family_by_keys(config: Config) -> Family:
    """Read an unknown `model_type` with the rules of the families whose keys it has.

    No default sizes are borrowed. Embeddings default to tied, since transformers writes
    `tie_word_embeddings` only when it is false.
    """
    rules: list[ConfigRule] = []
    if config.has_any("first_k_dense_replace", "n_shared_experts", "moe_layer_freq"):
        _require(config, "moe_intermediate_size")
        rules.append(_deepseek_experts(dense_layers=0, width=0, shared=0))
    elif config.has_any("shared_expert_intermediate_size"):
        _require(config, "moe_intermediate_size")
        rules.append(_qwen2_experts)
    elif config.has_any("decoder_sparse_step", "mlp_only_layers"):
        _require(config, "moe_intermediate_size")
        rules.append(_qwen3_experts)
    if config.has_any("kv_lora_rank"):
        _require(config, "q_lora_rank", *_LATENT_KEYS)
        rules.append(_latent)
    gating = {"gated": True} if rules else {"gated": None}  # as in all that have such keys
    window = _qwen_window if "max_window_layers" in config else _sliding()
    return Family(gating | {"tied_embeddings": True}, (*rules, _only_experts, window))


def _require(config: Config, *keys: str) -> None:
    if missing := [f"`{key}`" for key in keys if key not in config]:
        raise config.error(f"lacks {', '.join(missing)}, which has no default. Add it.")
