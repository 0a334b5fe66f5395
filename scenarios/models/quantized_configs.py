"""Reads the `quantization_config` of a Hugging Face config: which matrices have which format."""

import fnmatch
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.hlo.support.option_checks import OptionError, validated
from hlosim.scenarios.models.architecture import layer_set
from hlosim.scenarios.models.configs import Config
from hlosim.scenarios.models.quantization import QuantizedFormat

Keys = dict[str, Any]

_ATTENTION = {
    "query": ("q_proj", "q_b_proj", "qkv_proj"),
    "key": ("k_proj", "qkv_proj"),
    "value": ("v_proj", "qkv_proj"),
    "out": ("o_proj",),
    "query_down": ("q_a_proj",),
    "kv_down": ("kv_a_proj_with_mqa",),
    "kv_up": ("kv_b_proj",),
}
_MLP = {
    "gate": ("gate_proj", "gate_up_proj", "w1"),
    "up": ("up_proj", "gate_up_proj", "w3"),
    "down": ("down_proj", "w2"),
}
_MLP_PARENTS = {
    "": ("mlp", "feed_forward"),
    "expert_": (
        "mlp.experts",
        "mlp.experts.{}",
        "feed_forward.experts",
        "feed_forward.experts.{}",
        "block_sparse_moe.experts.{}",
    ),
    "shared_": ("mlp.shared_experts", "mlp.shared_expert", "feed_forward.shared_expert"),
}
_MODULES = {
    matrix: [f"self_attn.{name}" for name in names] for matrix, names in _ATTENTION.items()
} | {
    part + matrix: [f"{parent}.{name}" for parent in parents for name in names]
    for part, parents in _MLP_PARENTS.items()
    for matrix, names in _MLP.items()
}
"""The names that Hugging Face models use for a layer's matrices. `{}` is an expert's number."""
_TABLES = {"head": ["lm_head"], "embedding": ["embed_tokens", "model.embed_tokens", "Embedding"]}

_SECTIONS = ("quantization", "quantization_config", "compression_config")
_FILES_BESIDE = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
"""Where ModelOpt, AutoGPTQ and AutoAWQ keep a format that the config does not state."""
_SETS_A_WIDTH = re.compile(
    r"bit|dtype|data_type|precision|group_?size|_config$|overrides|^dynamic$"
)
_UNDERSTOOD = re.compile(
    r"bits|w_bit|(?:q_)?group_size|data_type|dynamic|extra_config|expert_dtype"
    r"|(?:global|layer)_quant_config|_?load_in_[48]bit|bnb_4bit_.*|model\..*|language_model\..*"
    r"|(?:act|kv|input|scale|torch|compute|export|algo|transform|sparsity|softmax).*"
)
"""Keys that are read, or that are about something other than the weights' width."""
_LAYER_CLASS = re.compile(r"[A-Z](?!\w*Vis)\w*(?:MLP|Attention|Experts?|Block|DecoderLayer|MoE)")
_NUMBERED_EXPERT = re.compile(r"experts\W+\d")
_MOST_EXPERT_ERROR = 0.03
"""The share of the experts' bytes that giving a few of them the others' format may misstate."""

_WRAPPER = re.compile(r"language_model\\?\.")
"""Multimodal models put this in their modules' names, in one place or another."""
_SKIP_LISTS = (
    "modules_to_not_convert",
    "llm_int8_skip_modules",
    "skip_modules",
    "ignored_layers",
    "ignore",
    "exclude",
    "exclude_modules",
)
_FP8, _FP4 = "f8e4m3fn", "f4e2m1fn"
_NAMED_FORMATS: dict[str, Keys] = {
    **{name: {"dtype": _FP8} for name in ("fp8", "float8", "fbgemm_fp8", "w8a8_fp8")},
    **{name: {"dtype": "s8"} for name in ("int8", "eetq", "w8a8_int8", "w8a8_sq", "w8a16")},
    **{name: {"dtype": "s4", "group_size": 128} for name in ("int4", "w4a16", "w4a8_awq")},
    "mxfp8": {"dtype": _FP8, "group_size": 32, "scale_dtype": "u8"},
    "mxfp4": {"dtype": _FP4, "group_size": 32, "scale_dtype": "u8"},
    **{
        name: {"dtype": _FP4, "group_size": 16, "scale_dtype": _FP8}
        for name in ("nvfp4", "w4a16_nvfp4", "w4a8_nvfp4")
    },
}


class _FormatRule(NamedTuple):
    """A format (None for unquantised) and the modules that it applies to. The first match wins."""

    form: Keys | None
    modules: Sequence[str] = ("*",)


def read_quantization(config: Config, layers: int, experts: int) -> list[Keys]:
    """Give a config's quantised matrices, as the entries of a transformer's `quantization`."""
    if not config.has_any(*_SECTIONS):
        beside = filter(Path.is_file, map(config.path.with_name, _FILES_BESIDE))
        config = next(map(Config, beside), config)
    try:
        stated = _stated(config)
        return _entries(json.dumps(stated), layers, experts) if stated else []
    except OptionError as error:
        fault = str(error)
    except (AttributeError, LookupError, TypeError, ValueError, re.error) as error:
        fault = f"a key is missing or malformed ({error})."
    raise config.error(
        f"has a `quantization_config` that hlosim cannot read: {fault} Give `weights_dtype` or "
        "`quantization`, which take its place."
    )


def _stated(config: Config) -> Any:
    if config.path.name in _FILES_BESIDE and "quantization" not in config:
        return {"quant_method": "gptq"} | config.unread()
    own, *others = map(config.take, _SECTIONS)
    if own and "bits" in own:  # MLX repeats it under `quantization_config`, with no method
        return {"quant_method": "mlx"} | own
    if stated := next(filter(None, [*others, own]), None):
        return stated
    _refuse_unread([key for key, value in config.unread().items() if value and "quant" in key])
    return None


def _refuse_unread(keys: list[str]) -> None:
    if keys:
        raise OptionError(f"{', '.join(f'`{key}`' for key in keys)} may set the weights' width.")


@lru_cache(maxsize=16)
def _entries(stated_json: str, layers: int, experts: int) -> list[Keys]:
    """Match every matrix against the rules, once for all the points of a sweep."""
    stated = json.loads(stated_json)
    skipped = [name for key in _SKIP_LISTS for name in _listed(stated.get(key))]
    written = [_FormatRule(None, skipped), *_rules(stated)]
    patterns = [pattern for rule in written for pattern in rule.modules]
    _check_all_is_read(stated, patterns)
    rules = [
        (form and validated(QuantizedFormat, form), _matcher(modules))
        for form, modules in written
        if modules
    ]

    def format_of(names: list[str]) -> QuantizedFormat | None:
        return next((form or None for form, matches in rules if any(map(matches, names))), None)

    numbers = defaultdict(list)
    told_apart = max(experts, 1) if any(map(_NUMBERED_EXPERT.search, patterns)) else 1
    for (matrix, number), form in _layer_formats(format_of, layers, told_apart).items():
        if form:
            numbers[form, matrix].append(number)
    matrices = defaultdict(list)
    for (form, matrix), found in numbers.items():
        matrices[form, tuple(found)].append(matrix)
    for table, names in _TABLES.items():
        # A rule for all modules means those of the layers, unless the method says otherwise.
        is_meant = stated.get(names[0]) or stated.get("quant_method") == "mlx"
        is_named = any(name in pattern for pattern in patterns for name in names)
        if (is_meant or is_named) and (form := format_of(names)):
            matrices[form, tuple(range(layers))].append(table)
    if not matrices and (targets := [n for rule in written if rule.form for n in rule.modules]):
        raise OptionError(f"it leaves no matrix quantised, with `{targets[0]}` as a target.")
    return [
        form.model_dump() | {"matrices": names, "layers": layer_set(list(found), layers)}
        for (form, found), names in matrices.items()
    ]


def _check_all_is_read(stated: Keys, patterns: list[str]) -> None:
    _refuse_unread(
        [
            key
            for key, value in stated.items()
            if value and _SETS_A_WIDTH.search(key) and not _UNDERSTOOD.fullmatch(key)
        ]
    )
    if named_class := next(filter(_LAYER_CLASS.fullmatch, patterns), None):
        raise OptionError(f"it picks modules by their class, `{named_class}`, and not by name.")


def _layer_formats(
    format_of: Callable[[list[str]], QuantizedFormat | None], layers: int, experts: int
) -> dict[tuple[str, int], QuantizedFormat | None]:
    """Give each matrix of each layer its format. Experts are one array, in their commonest."""
    formats = {}
    stated_bits = modelled_bits = 0
    for (matrix, modules), layer in product(_MODULES.items(), range(layers)):
        is_expert = matrix.startswith("expert_")
        counts = Counter(
            format_of([f"model.layers.{layer}.{module.format(expert)}" for module in modules])
            for expert in range(experts if is_expert else 1)
        )
        formats[matrix, layer] = commonest = counts.most_common(1)[0][0]
        if is_expert:
            stated_bits += sum(map(_bits, counts.elements()))
            modelled_bits += _bits(commonest) * experts
    if abs(modelled_bits - stated_bits) > _MOST_EXPERT_ERROR * stated_bits:
        raise OptionError("the experts of one layer differ in width.")
    return formats


def _bits(form: QuantizedFormat | None) -> int:
    return ELEMENT_BITS[form.dtype if form else "bf16"]


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Match a module name by consecutive dotted parts, by a glob, or by `re:` and a regex."""
    runs, globs, expressions = set(), list[str](), []
    for pattern in (_WRAPPER.sub("", written) for written in patterns):
        if pattern.startswith("re:"):
            expressions.append(pattern.removeprefix("re:"))
        elif "*" in pattern:  # it may also match a module that holds this one
            globs += map(fnmatch.translate, (pattern, f"{pattern}.*"))
        else:
            runs.add(pattern.strip("."))
    if globs:
        expressions.append(rf"(?:.*\.)?(?:{'|'.join(globs)})")
    joined = re.compile("|".join(f"(?:{expression})" for expression in expressions) or "(?!)")

    lengths = {run.count(".") + 1 for run in runs}

    def matches(name: str) -> bool:
        parts = name.split(".") if runs else []
        return bool(joined.match(name)) or any(
            ".".join(parts[start : start + length]) in runs
            for length in lengths
            for start in range(len(parts) - length + 1)
        )

    return matches


def _rules(stated: Keys) -> list[_FormatRule]:
    method = str(stated.get("quant_method") or "").lower()
    if stated.get("quantized_layers"):
        return _by_module(stated["quantized_layers"], _modelopt)
    if stated.get("config_groups"):
        return _compressed_tensors(stated["config_groups"])
    if "quant_algo" in stated:
        return [_FormatRule(_modelopt(stated))]
    if method == "bitsandbytes" or "load_in_4bit" in stated or "load_in_8bit" in stated:
        return [_FormatRule(_bitsandbytes(stated))]
    if method == "quark":
        own = _by_module(stated.get("layer_quant_config") or {}, _quark)
        return [*own, _FormatRule(_quark(stated["global_quant_config"]))]
    if method == "mlx":
        modules = {key: value for key, value in stated.items() if "." in key or key == "lm_head"}
        return [
            *_by_module(modules, lambda own: _mlx(stated, own)),
            _FormatRule(_mlx(stated, True)),
        ]
    if method == "fp8":
        return _fp8(stated)
    if method == "mxfp4":  # transformers converts only the experts
        return [_FormatRule(_named(method), ["experts"])]
    if method == "quanto":
        return [_FormatRule(_named(stated.get("weights", "int8")))]
    if method in _NAMED_FORMATS:
        return [_FormatRule(_named(method))]
    if method in ("awq", "gptq", "auto-round", "auto_round") or (
        not method and stated.keys() & {"bits", "w_bit"}
    ):
        only = [
            name for names in stated.get("modules_in_block_to_quantize") or () for name in names
        ]
        return [*_exceptions(stated), _FormatRule(_rounded(stated), only or ["*"])]
    raise OptionError(f"its `quant_method` is `{method or None}`.")


def _named(name: str) -> Keys:
    """Find a format by name, ignoring a suffix for the method, as in `INT4_AWQ`."""
    for known, form in _NAMED_FORMATS.items():
        if f"{name.lower()}_".startswith(f"{known}_"):
            return form
    raise OptionError(f"its weights are `{name}`.")


def _integers(bits: Any) -> Keys:
    if bits not in (4, 8):
        raise OptionError(f"its weights have {bits} bits, and not 4 or 8.")
    return {"dtype": f"s{bits}"}


def _group(size: int | None) -> Keys:
    """Read a group's size. Both -1 and null stand for a scale for each row."""
    return {"group_size": None if size in (None, -1) else size}


def _blocks(sides: Sequence[int] | None) -> Keys:
    return {"group_size": sides[0] * sides[1], "scale_dtype": "f32"} if sides else {}


def _fp8(stated: Keys) -> list[_FormatRule]:
    experts = (
        [_FormatRule(_named("mxfp4"), ["experts"])] if stated.get("expert_dtype") == "fp4" else []
    )
    form = _named("fp8") | _blocks(stated.get("weight_block_size"))
    return [*experts, _FormatRule(form, stated.get("modules_to_convert") or ["*"])]


def _bitsandbytes(stated: Keys) -> Keys | None:
    if stated.get("load_in_4bit") or stated.get("_load_in_4bit"):
        scale = "u8" if stated.get("bnb_4bit_use_double_quant") else "f32"
        return {"dtype": _FP4, "group_size": 64, "scale_dtype": scale}  # NF4 is as wide
    return _named("int8") if stated.get("load_in_8bit") or stated.get("_load_in_8bit") else None


def _modelopt(stated: Keys) -> Keys | None:
    if not stated["quant_algo"]:  # only the cache is quantised
        return None
    form = _named(stated["quant_algo"])
    size = form.get("group_size") and stated.get("group_size")
    return form | _group(size) if size else form


def _quark(stated: Keys) -> Keys | None:
    if not (weight := stated["weight"]):
        return None
    name = "mxfp4" if weight["dtype"] == "fp4" else weight["dtype"].removeprefix("u")
    return _named(name) | _group(weight.get("group_size"))


def _mlx(stated: Keys, own: Keys | bool) -> Keys | None:
    """Read a module's entry: its own settings, or whether it has the general ones."""
    if not own:
        return None
    if own is not True:
        stated = stated | {"mode": "affine"} | own
    if stated.get("mode", "affine") != "affine":
        return _named(stated["mode"])
    # A 16-bit scale and a 16-bit bias are as wide as one f32.
    return _integers(stated["bits"]) | _group(stated.get("group_size", 64)) | {"scale_dtype": "f32"}


def _rounded(stated: Keys) -> Keys | None:
    """Read a format of AWQ, GPTQ or auto-round. Early AWQ has its own names for the keys."""
    bits, kind = stated.get("bits", stated.get("w_bit", 4)), stated.get("data_type") or "int"
    if bits == 16:
        return None
    if not kind.startswith("int"):
        return _named(f"{re.sub(r'[^a-z]', '', kind.partition('fp')[0])}fp{bits}")
    size = stated.get("group_size", stated.get("q_group_size", 128))
    return _integers(bits) | _group(size) | {"zero_points": stated.get("zero_point", True)}


def _exceptions(stated: Keys) -> list[_FormatRule]:
    """Read the settings of single modules: GPTQ's `dynamic`, auto-round's `extra_config`."""
    rules = [
        _FormatRule(
            None if key.startswith("-:") else _rounded(stated | own),
            [f"re:{key.removeprefix('-:').removeprefix('+:')}"],
        )
        for key, own in (stated.get("dynamic") or {}).items()
    ]
    extra = {
        f"re:.*(?:{key})" if re.search(r"[*\\\[(|^$]", key) else key: own
        for key, own in (stated.get("extra_config") or {}).items()
    }
    return rules + _by_module(extra, lambda own: _rounded(stated | own))


def _by_module(by_module: Keys, read: Callable[[Any], Keys | None]) -> list[_FormatRule]:
    modules = defaultdict(list)
    for module, stated in by_module.items():
        modules[json.dumps(read(stated))].append(module)
    return [_FormatRule(json.loads(form), names) for form, names in modules.items()]


def _compressed_tensors(groups: Keys) -> list[_FormatRule]:
    """Read each group of modules. One that names them comes before one for the class `Linear`."""
    rules = []
    for group in groups.values():
        if not (weights := group.get("weights")):
            continue
        if weights.get("type") != "float":
            form = _integers(weights["num_bits"])
            form |= {"zero_points": not weights.get("symmetric", True)}
        elif weights["num_bits"] == 4:
            form = _named("mxfp4" if weights.get("group_size") == 32 else "nvfp4")
        else:
            form = _named(
                "mxfp8" if weights.get("group_size") == 32 else f"fp{weights['num_bits']}"
            )
        form = form | _group(weights.get("group_size") or form.get("group_size"))
        targets = _listed(group.get("targets")) or ["Linear"]
        form |= _blocks(weights.get("block_structure"))
        rules.append(_FormatRule(form, ["*" if name == "Linear" else name for name in targets]))
    return sorted(rules, key=lambda rule: "*" in rule.modules)
