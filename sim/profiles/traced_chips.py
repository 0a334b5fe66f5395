"""Finds out which chip a profile was recorded on."""

import re
from collections.abc import Mapping
from pathlib import Path

from hlosim.hlo.support.reading import read_bytes, unzipped
from hlosim.hlo.text.other_formats import is_xplane
from hlosim.hlo.text.protos import decode_xplane
from hlosim.hlo.text.xplanes import device_stats
from hlosim.sim.hardware.architectures import NamedChip, chip_named, unnamed_gpu
from hlosim.sim.profiles.traces import profile_file


def traced_chip(profile: Path) -> NamedChip | None:
    """Give the chip that an xplane describes. A JSON trace describes none, but its xplane may."""
    file = profile_file(profile)
    if recording := re.fullmatch(r"(.*)[._]trace\.json(\.gz)?", file.name):
        beside = sorted(file.parent.glob("*.xplane.pb*"))
        # The profiler names a trace for its host, but for the one that it makes for Perfetto.
        own = (x for x in beside if recording[1] in ("perfetto", x.name.rpartition(".xplane")[0]))
        file = next(own, file)
    if ".json" in file.name or not file.is_file():
        return None
    data = unzipped(read_bytes(file), str(file))
    if not is_xplane(data, file.name):
        return None
    chips = map(_described, device_stats(decode_xplane(data, str(file))))
    return next(filter(None, chips), None)


def _described(stats: Mapping[str, object]) -> NamedChip | None:
    if name := stats.get("device_type_string") or stats.get("gpu_device_name"):
        chip = chip_named(str(name))
        if not chip.is_vague:
            return chip
    major, minor, memory = (
        value if isinstance(value := stats.get(key), int) else 0
        for key in ("compute_cap_major", "compute_cap_minor", "memory_size")
    )
    if not major:
        return None
    return unnamed_gpu(str(stats.get("device_vendor") or "NVIDIA"), (major, minor), memory)
