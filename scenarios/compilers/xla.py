"""In the worker: drives XLA through jax, and collects what it made."""

import importlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.compilers.records import Topology

_BEFORE_CSE = "*.before_schedule-aware*.txt"
_AFTER_PARTITIONING = "*.after_spmd-partitioning.*txt"


@dataclass(frozen=True)
class Compiled:
    scheduled: str
    before_cse: str | None
    placement: list[list[int]] | None
    xla_memory: dict[str, int]
    notes: list[str]


def compile_only_devices(topology: Topology) -> list[Any]:
    try:
        # By name, so that hlosim type-checks the same with and without jax.
        jax = importlib.import_module("jax")
        # The user's file may have overridden the environment as it was imported.
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_compilation_cache", False)
        jax.devices()  # which registers the CUDA plugin
        described = importlib.import_module("jax.experimental.topologies").get_topology_desc(
            topology.name, topology.platform, **topology.options
        )
    except Exception as error:
        raise SettingError(
            f"the compiler cannot start for {topology.label}: {_gist(error)}. Check the size, the "
            "flags, and that the versions are those of hlosim's `tpu` or `gpu` extra."
        ) from None
    return list(described.devices)[: topology.devices]


def compile_lowered(lowered: Any, topology: Topology, offered: list[Any], out: Path) -> Compiled:
    used = list(lowered._lowering._device_list or ())  # JAX has no public way to the order
    if not used or not set(used) <= set(offered):
        raise SettingError(
            f"the step is not placed on the devices of {topology.label}. Build the mesh from the "
            "function's first argument, not jax.devices(), and give each ShapeDtypeStruct a "
            "`sharding`."
        )
    notes = []
    if len(used) < len(offered):
        notes.append(f"The step uses {len(used)} of {topology.label}'s {len(offered)} devices.")
    with tempfile.TemporaryDirectory(dir=out) as dump:
        executable = _compile(lowered, topology, dump)
        before_cse = _before_cse(Path(dump), notes)
    memory = executable.memory_analysis()
    return Compiled(
        executable.as_text(),
        before_cse,
        _placement(used, notes) if topology.platform == "tpu" else None,
        {name: int(getattr(memory, name)) for name in dir(memory) if name.endswith("_in_bytes")},
        notes,
    )


def _compile(lowered: Any, topology: Topology, dump: str) -> Any:
    options: dict[str, Any] = {
        "xla_dump_to": dump,
        "xla_dump_hlo_as_text": True,
        "xla_dump_large_constants": True,  # tables of offsets, which the passes evaluate
        "xla_dump_hlo_pass_re": "schedule-aware",
    }
    if topology.platform == "cuda":
        options["xla_dump_hlo_pass_re"] += "|spmd-partitioning"
        options["xla_gpu_autotune_level"] = 0  # tuning runs kernels
    try:
        return lowered.compile(compiler_options=options)
    except Exception as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise SettingError(
                f"the step does not fit {topology.label}: {_gist(error)}. Use more chips, a "
                "smaller batch or more rematerialisation."
            ) from None
        raise SettingError(
            f"the compiler refused the step for {topology.label}: {_gist(error)}. Check the "
            "step's kernels and options, XLA_FLAGS and LIBTPU_INIT_ARGS."
        ) from None


def _before_cse(dump: Path, notes: list[str]) -> str | None:
    if files := sorted(dump.glob(_BEFORE_CSE)):
        return files[0].read_text(encoding="utf-8")
    if files := sorted(dump.glob(_AFTER_PARTITIONING)):
        notes.append(
            "The compiler ran no collective CSE, so the module before CSE is the one straight "
            "after partitioning."
        )
        return files[-1].read_text(encoding="utf-8")
    notes.append("The compiler ran no collective CSE, so there is no module from before it.")
    return None


def _placement(used: list[Any], notes: list[str]) -> list[list[int]]:
    slices: dict[int, list[list[int]]] = {}
    for device in used:
        slices.setdefault(getattr(device, "slice_index", 0), []).append(list(device.coords))
    first = next(iter(slices.values()))
    in_order = [getattr(device, "slice_index", 0) for device in used]
    if in_order != [index for index in slices for _ in first] or any(
        each != first for each in slices.values()
    ):
        notes.append(
            "The mesh does not list whole slices one after another in the same order, as the "
            "simulation takes it to. Make the axis across slices the first."
        )
    return first


def _gist(error: Exception) -> str:
    """Keep the reason from a compiler's error, which XLA follows with pages of detail."""
    paragraphs = str(error).strip().split("\n\n")
    return " ".join(paragraphs[0].split())[:800].rstrip(".") or type(error).__name__
