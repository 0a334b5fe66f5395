"""In the worker: drives XLA through jax, and collects what it made."""

import importlib
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hlosim.hlo.ir.marks import PER_DEVICE
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers import cudnn_calls, memory_kinds
from hlosim.scenarios.compilers.records import Program, Topology, unknown_flags
from hlosim.scenarios.compilers.spelling import release_of
from hlosim.scenarios.compilers.topologies import gpus_per_domain
from hlosim.schedules.gpu import flags as gpu_flags

_BEFORE_CSE = "*.before_schedule-aware*.txt"
_AFTER_PARTITIONING = "*.after_spmd-partitioning.*txt"
_AFTER_SHARDING_REMOVAL = "*.sharding-removal.after_*txt"  # what one device has instead
_BEFORE_OPTIMISATION = "*.before_optimizations.txt"
_FINISHED = "*after_optimizations.txt"
_WITHOUT_A_GPU = {
    gpu_flags.AUTOTUNE_LEVEL: 0,  # tuning runs kernels
    # A kernel from a library that is not loaded is scheduled as usual, and then left empty.
    gpu_flags.MOCK_CUSTOM_CALLS: True,
}
_RAGGED_DOT = re.compile(r'"mhlo\.ragged_dot"\(.*?\}>')
_TRIED_VERSIONS = "0.10.2, 0.12.1 and 0.12.2"


@dataclass(frozen=True)
class _Workaround:
    """A failure of the GPU compiler that is not the program's fault, and a flag that avoids it."""

    symptoms: tuple[str, ...]
    flag_to_turn_off: str
    note: str


_WORKAROUNDS = (
    _Workaround(
        ("Couldn't find output tile sizes", "Shared memory size limit"),
        gpu_flags.TRITON_GEMM,
        "With no GPU to autotune on, the compiler found no Triton tiling for a matmul. The "
        "autotuner could fall back on cuBLAS, so the step was compiled with cuBLAS matmuls "
        f"({gpu_flags.TRITON_GEMM}=false). Your job should not need that flag.",
    ),
    _Workaround(
        ("Slice not assigned",),
        gpu_flags.DYNAMIC_SLICE_FUSION,
        "The compiler failed on a dynamic-slice fusion, as jax 0.12 does when a scan stacks the "
        f"result of a top_k. The step was compiled with {gpu_flags.DYNAMIC_SLICE_FUSION}=false. "
        "Expect your job to need that flag too.",
    ),
)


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
        jax.devices("cpu")  # which registers the CUDA plugin
        described = importlib.import_module("jax.experimental.topologies").get_topology_desc(
            topology.name, topology.platform, **_with_cuda_version(topology)
        )
    except Exception as error:
        raise SettingError(
            f"the compiler cannot start for {topology.label}: {_gist(error)}. Check the size, the "
            "flags, and that the versions are those of hlosim's `tpu` or `gpu` extra."
        ) from None
    if topology.platform == "cuda":
        with _private_calls():
            _prepare_gpu_kernels(described.devices[0])
            if not described.devices[0].addressable_memories():
                memory_kinds.keep()
    return list(described.devices)[: topology.devices]


def _with_cuda_version(topology: Topology) -> dict[str, Any]:
    """Tell XLA that there is a CUDA, without which it gives cuBLAS an FP8 matmul as a BF16 one.

    This is no part of the topology, since the keys of stored captures are made from that.
    """
    if topology.platform != "cuda" or _jax_release() < (0, 10, 2):  # the oldest that was tried
        return topology.options
    version = "runtime_version { major: 12 minor: 9 }"
    return topology.options | {"target_config": f"{topology.options['target_config']} {version}"}


def _prepare_gpu_kernels(device: Any) -> None:
    """Let JAX's own fused kernels compile for a GPU that is only described."""
    if _jax_release() > (0, 10, 2):
        cudnn_calls.hide(device)
    if find_spec("jax._src.gpu_info"):
        # Pallas asks what GPU the default device is, and here that is the CPU. An abstract mesh
        # would tell it too, but changes how the step is traced.
        gpus = importlib.import_module("jax._src.gpu_info")
        if hasattr(gpus, "registry"):  # until jax 0.12.1
            version = gpus.gpu_version_from_device_kind(device.device_kind)
            gpus.registry["cpu"] = partial(gpus.get_gpu_info_from_version, version)
        else:
            vars(gpus)["_get_device"] = lambda: device


def _jax_release() -> tuple[int, ...]:
    return release_of(metadata.version("jax"))


def compile_lowered(
    lowered: Any, topology: Topology, offered: list[Any], options: Mapping[str, Any], out: Path
) -> Compiled:
    with _private_calls():
        used = list(lowered._lowering._device_list or ())  # JAX has no public way to the order
    if not used or not set(used) <= set(offered):
        raise SettingError(
            f"the step is not placed on the devices of {topology.label}. Build a mesh from "
            "them, and give each ShapeDtypeStruct a `sharding` on it."
        )
    notes = []
    if len(used) < len(offered):
        notes.append(f"The step uses {len(used)} of {topology.label}'s {len(offered)} devices.")
    with tempfile.TemporaryDirectory(dir=out) as dump:
        options = {**options, **_capture_options(topology, dump)}
        with _refusals(topology):
            executable = _with_workarounds(
                lambda given: lowered.compile(compiler_options=given), options, notes
            )
        before_cse = _before_cse(Path(dump), notes)
    return Compiled(
        cudnn_calls.restored(executable.as_text()),
        before_cse and cudnn_calls.restored(before_cse),
        _placement(used, notes) if topology.platform == "tpu" else _gpu_placement(used, topology),
        _byte_counts(executable.memory_analysis()),
        notes,
    )


def compile_program(
    program: Program, offered: list[Any], options: Mapping[str, Any], out: Path
) -> Compiled:
    topology, devices = program.topology, offered[: program.replicas * program.partitions]
    if topology.platform == "cuda":
        options = {**options, **_WITHOUT_A_GPU}
    elif len(devices) == len(offered):
        mesh_utils = importlib.import_module("jax.experimental.mesh_utils")
        devices = list(mesh_utils.create_device_mesh((len(devices),), devices))
    ids = np.reshape([each.id for each in devices], (program.replicas, program.partitions))

    def compile_with(options: dict[str, Any]) -> Any:
        jaxlib = importlib.import_module("jaxlib._jax")
        settings = importlib.import_module("jax._src.compiler").get_compile_options(
            program.replicas, program.partitions, ids, env_options_overrides=dict(options)
        )
        is_shardy = program.is_partitioned or "xla.sdy." in program.text
        settings.executable_build_options.use_shardy_partitioner = is_shardy
        with importlib.import_module("jax._src.interpreters.mlir").make_ir_context():
            module = _as_mlir(program, jaxlib)
            return devices[0].client.compile(module, jaxlib.DeviceList(tuple(devices)), settings)

    notes: list[str] = []
    with tempfile.TemporaryDirectory(dir=out) as dump, _refusals(topology), _private_calls():
        own = _dump_options(dump) if program.is_partitioned else _capture_options(topology, dump)
        done = _with_workarounds(compile_with, {**options, **own}, notes)
        # Older versions give no text for an executable that is not loaded, but they do dump it.
        files = sorted(Path(dump).glob(_FINISHED), key=lambda path: path.stat().st_size)
        text = files[-1].read_text(encoding="utf-8") if files else done.hlo_modules()[0].to_string()
        memory = _byte_counts(done.get_compiled_memory_stats())
        early = None if program.is_partitioned else _before_cse(Path(dump), [])
    early = early and cudnn_calls.restored(early)
    return Compiled(cudnn_calls.restored(text), early, None, memory, notes)


def _with_workarounds(
    compile_with: Callable[[dict[str, Any]], Any], options: dict[str, Any], notes: list[str]
) -> Any:
    """Compile, and after a failure that has a known way round it, take that and say so."""
    try:
        return compile_with(options)
    except Exception as error:
        for workaround in _WORKAROUNDS:
            is_met = any(symptom in str(error) for symptom in workaround.symptoms)
            if is_met and workaround.flag_to_turn_off not in options:
                for stale in Path(options["xla_dump_to"]).glob("*.txt"):
                    stale.unlink()
                notes.append(workaround.note)
                return _with_workarounds(
                    compile_with, options | {workaround.flag_to_turn_off: False}, notes
                )
        raise


def _as_mlir(program: Program, jaxlib: Any) -> Any:
    """Convert to the only form that JAX compiles. Tuples become one argument for each array."""
    ir = importlib.import_module("jaxlib.mlir.ir")
    # HLO's classes moved to a module of their own.
    is_older = hasattr(jaxlib, "hlo_module_from_text")
    hlo = jaxlib if is_older else importlib.import_module("jaxlib._hlo")
    proto = hlo.hlo_module_from_text(program.text).as_serialized_hlo_module_proto()
    converted = jaxlib.mlir.xla_computation_to_mlir_module(hlo.XlaComputation(proto))
    module = ir.Module.parse(_RAGGED_DOT.sub(_as_chlo, converted))
    header, symbols = module.operation.attributes, ir.SymbolTable(module.operation)
    for name in [header[n].name for n in range(len(header))]:
        if name.startswith("mhlo.xla_entry_computation"):
            del header[name]
    main = symbols["main"]
    if program.is_partitioned and program.partitions > 1:
        symbols.set_symbol_name(main, PER_DEVICE)
        main.attributes["sym_visibility"] = ir.StringAttr.get("private")
        signature = ir.FunctionType(ir.TypeAttr(main.attributes["function_type"]).value)
        text = _on_each_device(signature, program.partitions)
        wrapper = ir.Module.parse(text)
        mesh, _, main = wrapper.body.operations
        module.body.append(mesh)
        module.body.append(main)
    for key, lists in (
        ("arg_attrs", program.argument_attributes),
        ("res_attrs", program.result_attributes),
    ):
        earlier = main.attributes[key] if key in main.attributes else [()] * len(lists)
        main.attributes[key] = ir.ArrayAttr.get(
            [_with_attributes(ir, *pair) for pair in zip(earlier, lists, strict=True)]
        )
    return module


def _as_chlo(ragged_dot: re.Match[str]) -> str:
    """Write a ragged dot as JAX does, since the compiler refuses the form that jaxlib gives it."""
    flat = re.sub(r"dot_dimension_numbers = #mhlo\.dot<([^>]*)>", r"\1", ragged_dot[0])
    return flat.replace("mhlo", "chlo")


def _with_attributes(ir: Any, earlier: Any, added: Mapping[str, int | str | bool]) -> Any:
    kept = [ir.DictAttr(earlier)[n] for n in range(len(ir.DictAttr(earlier)))] if earlier else []
    parsed = {name: ir.Attribute.parse(json.dumps(value)) for name, value in added.items()}
    return ir.DictAttr.get({each.name: each.attr for each in kept} | parsed)


def _on_each_device(signature: Any, partitions: int) -> str:
    """Write a `main` that calls the module as `shard_map` would, with everything replicated.

    Compiled as it stands, a partitioned module would be partitioned a second time.
    """

    def whole(types: Any) -> list[str]:
        ranks = (getattr(each, "rank", 0) for each in types)
        return [f"<@mesh, [{', '.join(['{}'] * rank)}]>" for rank in ranks]

    def values(stem: str, types: Any) -> str:
        return ", ".join(f"%{stem}{n}" for n in range(len(types)))

    def declared(stem: str, types: Any) -> str:
        return ", ".join(f"%{stem}{n}: {each}" for n, each in enumerate(types))

    def sharded(types: Any) -> list[str]:
        pairs = zip(types, whole(types), strict=True)
        return [f"{each} {{sdy.sharding = #sdy.sharding{how}}}" for each, how in pairs]

    inputs, results = list(signature.inputs), list(signature.results)
    taken, given = ", ".join(map(str, inputs)), ", ".join(map(str, results))
    arguments = ", ".join(f"%a{n}: {each}" for n, each in enumerate(sharded(inputs)))
    return f"""
        sdy.mesh @mesh = <["devices"={partitions}]>
        func.func private @{PER_DEVICE}({taken}) -> ({given})
        func.func public @main({arguments}) -> ({", ".join(sharded(results))}) {{
          {values("r", results)} = sdy.manual_computation({values("a", inputs)})
              in_shardings=[{", ".join(whole(inputs))}] out_shardings=[{", ".join(whole(results))}]
              manual_axes={{"devices"}} ({declared("b", inputs)}) {{
            {values("s", results)} = func.call @{PER_DEVICE}({values("b", inputs)})
                : ({taken}) -> ({given})
            sdy.return {values("s", results)} : {given}
          }} : ({taken}) -> ({given})
          return {values("r", results)} : {given}
        }}"""


def _dump_options(folder: str) -> dict[str, Any]:
    return {
        "xla_dump_to": folder,
        "xla_dump_hlo_as_text": True,
        "xla_dump_large_constants": True,  # tables of offsets, which hlosim evaluates
    }


def _capture_options(topology: Topology, dump: str) -> dict[str, Any]:
    options = _dump_options(dump) | {"xla_dump_hlo_pass_re": "schedule-aware"}
    if topology.platform == "cuda":
        options["xla_dump_hlo_pass_re"] += "|spmd-partitioning|sharding-removal"
        options |= _WITHOUT_A_GPU
    return options


def _byte_counts(memory: Any) -> dict[str, int]:
    return {name: int(getattr(memory, name)) for name in dir(memory) if name.endswith("_in_bytes")}


@contextmanager
def _private_calls() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        raise SettingError(
            f"jax {metadata.version('jax')} differs from the versions that hlosim knows, in a "
            f"private call ({_gist(error)}). Please report this. Versions {_TRIED_VERSIONS} work."
        ) from None


@contextmanager
def _refusals(topology: Topology) -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except MemoryError:
        raise SettingError(
            "the compiler ran out of this machine's memory. Scan over the layers, use fewer "
            "--jobs, or compile on a machine with more."
        ) from None
    except Exception as error:
        if unknown := re.search(r"No such compile option: '?(\w+)", str(error)):
            raise unknown_flags(unknown.groups()) from None
        if "RESOURCE_EXHAUSTED" in str(error):
            raise SettingError(
                f"the step does not fit {topology.label}: {_gist(error)}. Use more chips, a "
                "smaller batch or more rematerialisation."
            ) from None
        raise SettingError(
            f"the compiler refused the step for {topology.label}: {_gist(error)}. Check the "
            "step's kernels and the flags, with those in XLA_FLAGS and LIBTPU_INIT_ARGS."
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
    if files := sorted(dump.glob(_AFTER_SHARDING_REMOVAL))[-1:] or sorted(
        dump.glob(_BEFORE_OPTIMISATION)
    ):
        notes.append(
            "The compiler ran no collective CSE, so the module before CSE is the one from before "
            "optimisation."
        )
        return files[0].read_text(encoding="utf-8")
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


def _gpu_placement(used: list[Any], topology: Topology) -> list[list[int]] | None:
    """Give each partition's NVLink domain and place in it, unless they are in the usual order."""
    ids = [device.id for device in used]
    if ids == list(range(len(ids))):
        return None
    return [list(divmod(each, gpus_per_domain(topology))) for each in ids]


def _gist(error: Exception) -> str:
    """Keep the reason from a compiler's error, which XLA follows with pages of detail."""
    paragraphs = str(error).strip().split("\n\n")
    return " ".join(paragraphs[0].split())[:800].rstrip(".") or type(error).__name__
