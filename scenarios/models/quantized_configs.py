"""Reads the `quantization_config` of a Hugging Face config: which matrices have which format."""

import fnmatch
import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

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
        "mlp.experts.0",
        "feed_forward.experts",
        "feed_forward.experts.0",
        "block_sparse_moe.experts.0",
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
"""The module names that Hugging Face models use for each of a layer's matrices."""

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


def read_quantization(config: Config, layers: int) -> list[Keys]:
    """Give a config's quantised matrices, as the entries of a transformer's `quantization`."""
    stated = config.take("quantization_config") or config.take("compression_config")
    if not stated and (beside := config.path.with_name("hf_quant_config.json")).is_file():
        config = Config(beside)  # where ModelOpt's checkpoints keep it
        stated = config.take("quantization")
    try:
        return _entries(json.dumps(stated), layers) if stated else []
    except OptionError as error:
        fault = str(error)
    except (AttributeError, LookupError, TypeError, ValueError, re.error) as error:
        fault = f"a key is missing or malformed ({error})."
    raise config.error(
        f"has a `quantization_config` that hlosim cannot read: {fault} Give `weights_dtype` or "
        "`quantization`, which take its place."
    )


@lru_cache(maxsize=16)
def _entries(stated_json: str, layers: int) -> list[Keys]:
    """Match every matrix against the rules, once for all the points of a sweep."""
    stated = json.loads(stated_json)
    skipped = [name for key in _SKIP_LISTS for name in _listed(stated.get(key))]
    skipped += [f"re:{key[2:]}" for key in stated.get("dynamic") or () if key.startswith("-:")]
    rules = [
        (form and validated(QuantizedFormat, form), _matcher(modules))
        for form, modules in (_FormatRule(None, skipped), *_rules(stated))
        if modules
    ]

    def format_of(names: list[str]) -> QuantizedFormat | None:
        return next((form or None for form, matches in rules if any(map(matches, names))), None)

    numbers = defaultdict(list)
    for matrix, modules in _MODULES.items():
        for number in range(layers):
            if form := format_of([f"model.layers.{number}.{module}" for module in modules]):
                numbers[form, matrix].append(number)
    matrices = defaultdict(list)
    for (form, matrix), found in numbers.items():
        matrices[form, tuple(found)].append(matrix)
    if stated.get("lm_head") and (form := format_of(["lm_head"])):
        matrices[form, tuple(range(layers))].append("head")
    return [
        form.model_dump() | {"matrices": names, "layers": layer_set(list(found), layers)}
        for (form, found), names in matrices.items()
    ]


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

    def matches(name: str) -> bool:
        parts = name.split(".") if runs else []
        return bool(joined.match(name)) or any(
            ".".join(parts[start:stop]) in runs
            for stop in range(len(parts) + 1)
            for start in range(stop)
        )

    return matches


def _rules(stated: Keys) -> list[_FormatRule]:
    method = str(stated.get("quant_method") or "").lower()
    if stated.get("quantized_layers"):
        return _modelopt_mixture(stated["quantized_layers"])
    if stated.get("config_groups"):
        return _compressed_tensors(stated["config_groups"])
    if "quant_algo" in stated:
        return [_FormatRule(_modelopt(stated))]
    if method == "bitsandbytes" or "load_in_4bit" in stated or "load_in_8bit" in stated:
        return [_FormatRule(_bitsandbytes(stated))]
    if method == "quark":
        weight = stated["global_quant_config"]["weight"]
        name = "mxfp4" if weight["dtype"] == "fp4" else weight["dtype"].removeprefix("u")
        return [_FormatRule(_named(name) | _group(weight.get("group_size")))]
    if method == "fp8":
        return _fp8(stated)
    if method == "mxfp4":  # transformers converts only the experts
        return [_FormatRule(_named(method), ["experts"])]
    if method == "quanto":
        return [_FormatRule(_named(stated.get("weights", "int8")))]
    if method in _NAMED_FORMATS:
        return [_FormatRule(_named(method))]
    if method in ("awq", "gptq", "auto-round", "auto_round") or (not method and "bits" in stated):
        form = _integers(stated.get("bits", 4)) | {"zero_points": stated.get("zero_point", True)}
        only = [
            name for names in stated.get("modules_in_block_to_quantize") or () for name in names
        ]
        return [_FormatRule(form | _group(stated.get("group_size", 128)), only or ["*"])]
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


def _modelopt_mixture(by_module: Keys) -> list[_FormatRule]:
    modules = defaultdict(list)
    for module, stated in by_module.items():
        modules[json.dumps(_modelopt(stated))].append(module)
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
        rules.append(_FormatRule(form, ["*"] if "Linear" in targets else targets))
    return sorted(rules, key=lambda rule: rule.modules == ["*"])
