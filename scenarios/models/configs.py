"""A Hugging Face `config.json`, which keeps track of the keys that nothing has read."""

import json
import re
from pathlib import Path
from typing import Any

from hlosim.hlo.support.option_checks import OptionError
from hlosim.hlo.support.reading import decode_text, read_bytes
from hlosim.scenarios.models.architecture import MAX_LAYERS, MAX_SIZE

_CHANGES_THE_COST = re.compile(
    r"expert|moe|dense|sparse|shared|intermediate_size|ffn_"
    r"|window|chunk_size$|lora_rank|latent|head_dim|kv_heads|head_kv|kv_channels|query_group"
    r"|^index_|^linear_|cross_attention|bidirectional|attn_config|attention_types"
    r"|mamba|ssm|conv_|hybrid|altup|laurel|encoder_decoder"
    r"|per_layer|_layers$|_types$|layer_(?:freq|period|indices)|_interval$|block_(?:configs|type)"
)
"""Matches config keys that affect cost. It goes by words, to catch keys of future models too."""

_OWN_KEYS = {
    "latent": "lora_rank|latent|(?:rope|nope|v)_head_dim",
    "shared_experts": "shared_expert",
    "expert_layers": "first_k_dense|moe_layer|sparse_step|mlp_only",
}
"""hlosim's own keys for features that are read from only some families' configs."""

_REPEATS_ANOTHER = ("sliding_window_size",)


class Config:
    """The keys of a config. A multimodal one keeps its language model under `text_config`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            whole = json.loads(decode_text(read_bytes(path), str(path)))
            self._unread: dict[str, Any] = dict(whole | (whole.get("text_config") or {}))
        except json.JSONDecodeError as error:
            raise OptionError(
                f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}, at column "
                f"{error.colno}). Correct it, or download the file again.",
                ("model",),
            ) from None
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise self.error("is not a JSON object. Give the model's config.json.") from None

    def __contains__(self, key: str) -> bool:
        return key in self._unread

    def has_any(self, *keys: str) -> bool:
        return any(self._unread.get(key) for key in keys)

    def unread(self) -> dict[str, Any]:
        return dict(self._unread)

    def take(self, key: str, default: Any = None) -> Any:
        return self._unread.pop(key, default)

    def skip(self, *keys: str) -> None:
        for key in keys:
            self.take(key)

    def number(self, key: str, default: int, least: int = 1, most: int = MAX_SIZE) -> int:
        value = self.take(key)
        if value is None:
            return default
        if type(value) is not int or not least <= value <= most:
            raise self.error(
                f"has {value!r} for `{key}`. Give a whole number from {least} to {most}."
            )
        return value

    def layer_count(self, key: str, default: int, least: int = 0) -> int:
        return self.number(key, default, least, MAX_LAYERS)

    def optional(self, key: str, default: int | None) -> int | None:
        """Read a number for which null means that there is none, and not the default."""
        return (self.number(key, 0, least=0) or None) if key in self else default

    def layer_numbers(self, key: str) -> list[int] | None:
        value = self.take(key)
        if value is None:
            return None
        if not isinstance(value, list) or not all(
            type(each) is int and 0 <= each <= MAX_LAYERS for each in value
        ):
            raise self.error(f"has {value!r} for `{key}`. Give a list of layer numbers.")
        return sorted({*value})

    def per_layer(self, key: str, layers: int) -> list[Any]:
        """Read a list that has an entry for each layer. It is empty if the config has none."""
        value = self.take(key) or []
        if not isinstance(value, list) or 0 < len(value) < layers:
            raise self.error(f"has {layers} layers. List an entry for each in `{key}`.")
        return value[:layers]

    def check_all_is_modelled(self) -> None:
        """Refuse an unread key that affects cost. Floats are ignored: they only scale values."""
        strange = [
            f"`{key}`"
            for key, value in self._unread.items()
            if value
            and _CHANGES_THE_COST.search(key)
            and not (isinstance(value, float) or key.startswith("_") or key in _REPEATS_ANOTHER)
        ]
        if strange:
            raise self.unmodelled(", ".join(strange))

    def unmodelled(self, what: str) -> OptionError:
        own = [f"`{key}`" for key, words in _OWN_KEYS.items() if re.search(words, what)]
        if own:
            return self.error(
                f"has {what}, which hlosim does not read in this family. In place of `model`, give "
                f"the sizes as keys of `transformer`, with {' and '.join(own)} among them."
            )
        return self.error(
            f"has {what}, which the generator cannot model in this family. Give the sizes of a "
            "near equivalent, or capture the real program."
        )

    def error(self, fault: str) -> OptionError:
        return OptionError(f"{self.path} {fault}", ("model",))
