"""Finds the preset for a chip, by what a dump, a profile or a log says of it."""

import re
from pathlib import Path, PurePath
from typing import NamedTuple

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.reading import read_bytes
from hlosim.hlo.support.units import bytes_text
from hlosim.sim.hardware.files import load_hardware, preset_names

_ARCHITECTURE = re.compile(r"(?<![a-z\d])(?:sm_?(\d{1,2})\.?(\d)[af]?|gfx[\da-f]{3,4})(?![a-z\d])")
_TPU = re.compile(r"TPU ?v?(\d) ?(lite|[a-z]?)\b", re.IGNORECASE)
_TPU_PRESETS = {"5lite": "v5e", "5": "v5p", "6lite": "v6e", "7x": "7x", "7": "7x"}
_OTHER_BOARD = re.compile(r"PCIe|\bNVL\b", re.IGNORECASE)
_BY_CAPABILITY = {
    (8, 0): ("a100", "a100-40gb"),
    (9, 0): ("h100", "h200"),
    (10, 0): ("b200", "gb200"),
    (10, 3): ("b300", "gb300"),
}
_SAME_MEMORY = 0.015
"""Drivers differ by less than this in what they report, and a B200 and a GB200 by twice as much."""


class NamedChip(NamedTuple):
    """A chip as a file describes it, and its preset if it has one."""

    description: str
    preset: str | None

    @property
    def is_vague(self) -> bool:
        """Whether the description, like `Nvidia GPU`, has no model number."""
        return not re.search(r"\d", self.description)

    def required_preset(self, source: object) -> str:
        if not self.preset:
            raise SettingError(
                f"{source} is of a chip that has no preset: {self.description}. Give --hardware, "
                "with a hardware file or the nearest preset."
            )
        return self.preset


def chip_named(name: str) -> NamedChip:
    """Read a name such as `TPU v6 Lite` or `NVIDIA H100 80GB HBM3`."""
    return NamedChip(name, None if _OTHER_BOARD.search(name) else nearest_preset(name))


def nearest_preset(name: str) -> str | None:
    """Give the preset of a chip's model, whichever board it is on."""
    if tpu := _TPU.search(name):
        model = f"{tpu[1]}{tpu[2]}".lower()
        preset = _TPU_PRESETS.get(model, f"v{model}")
        return preset if preset in preset_names() else None
    for preset in sorted(preset_names(), key=lambda preset: "-" not in preset):  # variants first
        if re.search(rf"\b{model_pattern(preset)}\b", name, re.IGNORECASE):
            return preset
    return None


def model_pattern(preset: str) -> str:
    """Match a preset in the name of a chip, as `a100-40gb` is in `A100-SXM4-40GB`."""
    return r"\b.*\b".join(map(re.escape, preset.split("-")))


def unnamed_gpu(vendor: str, capability: tuple[int, int], memory_bytes: int) -> NamedChip:
    """Tell a GPU by its compute capability and its memory."""
    presets = _BY_CAPABILITY.get(capability, ()) if vendor.lower() == "nvidia" else ()
    alike = (
        preset
        for preset in presets
        if abs(memory_bytes / load_hardware(preset).chip.memory - 1) < _SAME_MEMORY
    )
    version = ".".join(map(str, capability))
    description = f"{vendor} GPU of compute capability {version} with {bytes_text(memory_bytes)}"
    return NamedChip(description, next(alike, None))


def chip_beside_dump(source: str) -> NamedChip | None:
    """Read the description of the device that XLA's GPU compiler dumps with each module."""
    dump = Path(source)
    if not (module := re.match(r"module_\d+\.", dump.name)):
        return None
    for file in sorted(dump.parent.glob(f"{module[0]}*gpu_target_config.pbtxt")):
        if name := re.search(rb'device_description_str: "(.+)"', read_bytes(file)):
            return chip_named(name[1].decode(errors="replace"))
    return None


class DumpTarget(NamedTuple):
    """An architecture such as `sm_9.0` or `gfx942`, and the preset that is nearest to it."""

    architecture: str
    preset: str


def preset_for_dump(source: str) -> DumpTarget | None:
    """Read a name such as `module_0004.jit_f.sm_9.0_gpu_after_optimizations.txt`."""
    found = _ARCHITECTURE.search(PurePath(source).name)
    if not found:
        return None
    if not found[1]:
        return DumpTarget(found[0], "mi355x" if found[0] == "gfx950" else "mi300x")
    major = int(found[1])
    if (major, int(found[2])) == (10, 3):
        return DumpTarget(found[0], "b300")
    return DumpTarget(found[0], "a100" if major < 9 else "h100" if major == 9 else "b200")
