"""The hardware file: what one chip can do, and how chips are joined."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from hlosim.hlo.errors import SettingError, suggest
from hlosim.hlo.units import BytesPerSecond, Capacity, FlopsPerSecond, Seconds
from hlosim.hlo.validation import OptionError, validated
from hlosim.sim.documents import plain, read_document

HARDWARE_FORMAT = 1
PRESETS = Path(__file__).parent / "presets"
YAML_SUFFIXES = (".yaml", ".yml")

Fraction = Annotated[float, Field(gt=0, le=1)]
Rate = Annotated[FlopsPerSecond, Field(gt=0)]
Bandwidth = Annotated[BytesPerSecond, Field(gt=0)]


def _parse_size(given: object) -> tuple[int, ...]:
    text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    if not re.fullmatch(r"[1-9]\d{0,6}(x[1-9]\d{0,6})*", text.lower()):
        raise ValueError(
            f"`{text}` is not a size. Write a chip count or a shape, such as 16 or 4x4."
        )
    return tuple(map(int, text.lower().split("x")))


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class MatmulRates(Section):
    """Dense peaks. A precision that is left out runs at the rate of bf16."""

    bf16: Rate
    f64: Rate | None = None
    f32: Rate | None = None
    fp8: Rate | None = None
    fp4: Rate | None = None
    int8: Rate | None = None

    def of(self, element_type: str) -> float:
        rates = {"f64": self.f64, "c128": self.f64, "f32": self.f32, "c64": self.f32}
        rates |= {"s8": self.int8, "u8": self.int8, "f8": self.fp8, "f4": self.fp4 or self.fp8}
        return rates.get(element_type.partition("e")[0]) or self.bf16


class Chip(Section):
    kind: Literal["tpu", "gpu"]
    matmul: MatmulRates
    matmul_efficiency: Fraction = 1
    vector: Rate
    launch: Seconds = 0
    memory: Annotated[Capacity, Field(gt=0)]
    memory_headroom: Annotated[float, Field(ge=0)] = 0
    """What the allocator needs on top of the live bytes, as a fraction of them."""
    memory_bandwidth: Bandwidth
    memory_efficiency: Fraction = 1
    host_bandwidth: Bandwidth

    @property
    def usable_bytes(self) -> int:
        return int(self.memory / (1 + self.memory_headroom))


class Links(Section):
    bandwidth: Bandwidth
    """One way. For a switch or the network, all that one chip can send."""
    efficiency: Fraction = 1
    hop_latency: Seconds = 0

    @property
    def bytes_per_second(self) -> float:
        return self.bandwidth * self.efficiency


class Interconnect(Links):
    """Within one TPU slice or one GPU host."""

    topology: Literal["torus", "switch"]
    max_chips: PositiveInt
    axes: Annotated[int, Field(ge=1, le=4)] = 2
    wraparound: Literal["always", "never", "axes-of-16", "whole-cubes"] = "always"
    launch: Seconds = 0
    channels: PositiveInt = 4
    """How many collectives one device can have under way."""


class Hardware(Section):
    format: int = HARDWARE_FORMAT
    extends: str | None = None
    """A preset or another file, whose figures hold wherever this one gives none."""
    name: str
    description: str = ""
    chip: Chip
    interconnect: Interconnect
    network: Links
    """Between slices or hosts."""
    size: Annotated[tuple[int, ...], BeforeValidator(_parse_size)] | None = None
    """A chip count, a slice's shape or hosts x GPUs. None sizes it to the module."""
    slices: PositiveInt | None = None


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_hardware(text: str, folder: Path = Path()) -> Hardware:
    """From `h100`, `h100:2x8`, `v5e:2x4,slices=2`, or with a YAML file in `folder` as the name."""
    parts = re.fullmatch(
        r"(.*?\.ya?ml|[^:,]*)(?::([^,]*))?(?:,\s*slices\s*=(.*))?", text.strip(), re.I
    )
    if not parts:
        raise SettingError(f"cannot read the hardware `{text}`. Write it like v5e:2x4,slices=2.")
    given = {
        key: value.strip() for key, value in (("size", parts[2]), ("slices", parts[3])) if value
    }
    try:
        return validated(Hardware, _content(parts[1].strip(), folder, ()) | given)
    except OptionError as error:
        raise SettingError(f"hardware `{text}`: {error}") from None


def hardware_from_mapping(given: dict[str, Any], folder: Path) -> Hardware:
    """From the content of a hardware file, written out in a scenario."""
    base = _content(str(given["extends"]), folder, ()) if "extends" in given else {"name": "custom"}
    return validated(Hardware, merged(base, given))


def _content(name: str, folder: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if name.lower().endswith(YAML_SUFFIXES):
        return _read(folder / name, extended_by)
    if name.lower() not in preset_names():
        raise SettingError(
            f"`{name}` is neither a hardware preset nor a .yaml file. "
            f"{suggest(name, preset_names())}"
        )
    return _preset(name.lower())


@cache
def _preset(name: str) -> dict[str, Any]:
    return _read(PRESETS / f"{name}.yaml", ())


def _read(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extended_by:
        raise SettingError(f"{path} extends itself. Extend a preset instead.")
    document = read_document(path, HARDWARE_FORMAT)
    content: dict[str, Any] = {"name": path.stem} | plain(document.content)
    if "extends" in content:
        with document.locating("extends"):
            base = _content(
                str(content.pop("extends")), path.parent, (*extended_by, path.resolve())
            )
        content = merged(base, content)
    with document.locating():
        validated(Hardware, content)
    return content


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }
