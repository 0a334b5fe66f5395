"""Names and values from a user's files, as text that is safe to show."""

import io
import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
"""The control characters but tab and newline, and all else that XML 1.0 forbids."""


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal or make a page or an SVG invalid."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def value_text(value: Any) -> str:
    if isinstance(value, list):  # of passes
        return " + ".join(map(value_text, value)) or "none"
    return value if isinstance(value, str) else json.dumps(value, default=str)


def yaml_text(content: dict[str, Any]) -> str:
    from ruamel.yaml import YAML  # slow to import, and only a plan needs it

    writer = YAML()
    writer.default_flow_style = None
    writer.dump(content, text := io.StringIO())
    return text.getvalue().rstrip()


def number_text(number: float) -> str:
    """Write a number to three digits, or a large one whole, and never with an exponent."""
    return f"{number:,.0f}" if abs(number) >= 100 else format(Decimal(f"{number:.3g}"), "f")


def short_key(key: str, keys: list[str]) -> str:
    """Shorten a setting's name to its last part, if that tells it from the other `keys`."""
    last = _last_part(key)
    return last if sum(_last_part(other) == last for other in keys) == 1 else key


def _last_part(key: str) -> str:
    return re.sub(r"^flags\.xla_(gpu_|tpu_)?(experimental_)?", "", key).rpartition(".")[2]


def signed(amount: float, text: Callable[[float], str]) -> str:
    return f"{'-' if amount < 0 else '+'}{text(abs(amount))}"
