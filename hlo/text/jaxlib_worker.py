"""The process in which jaxlib prints StableHLO or an `HloModuleProto` as HLO text.

Its arguments are the form, and its caps in bytes and seconds. It reads standard input and writes
standard output. It runs as a script and imports nothing of hlosim, so that it starts quickly.
"""

import re
import resource
import sys
from importlib import import_module
from typing import Any

# Small constants are tables of offsets, which hlosim evaluates. A file past this holds weights.
_MOST_BYTES_WITH_CONSTANTS = 1 << 24
_COUNTS = {"mhlo.num_replicas": "replica_count", "mhlo.num_partitions": "num_partitions"}
_ARRAY = re.compile(r"(\w+\[[^\]]*\])(?:\{([\d,]*)\})?")


def _hlo_text(form: str, data: bytes) -> str:
    jaxlib = import_module("jaxlib._jax")
    # HLO's classes moved to a module of their own.
    hlo = jaxlib if hasattr(jaxlib, "hlo_module_from_text") else import_module("jaxlib._hlo")
    if form == "proto":
        module = hlo.HloModule.from_serialized_hlo_module_proto(data)
    else:
        computation = jaxlib.mlir.mlir_module_to_xla_computation(
            data, use_tuple_args=False, return_tuple=False
        )
        module = computation.get_hlo_module()
    options = hlo.HloPrintOptions()
    options.print_large_constants = len(data) <= _MOST_BYTES_WITH_CONSTANTS
    header, _, body = module.to_string(options).partition("\n")
    return f"{header if form == 'proto' else _completed(header, jaxlib, data)}\n{body}"


def _completed(header: str, jaxlib: Any, data: bytes) -> str:
    """Add what the translation drops: the counts of devices, and the arguments on the host."""
    ir = import_module("jaxlib.mlir.ir")
    registry = ir.DialectRegistry()
    import_module("jaxlib.mlir._mlir_libs._jax_mlir_ext").register_dialects(registry)
    with ir.Context() as context:
        context.append_dialect_registry(registry)
        context.load_all_available_dialects()
        import_module("jaxlib.mlir.dialects.stablehlo").register_dialect(context)
        import_module("jaxlib.mlir.dialects.chlo").register_dialect(context)
        import_module("jaxlib.mlir.dialects.mhlo").register_mhlo_dialect(context)
        module = jaxlib.mlir.deserialize_portable_artifact(data, context)
        stated = module.operation.attributes
        counts = "".join(
            f", {key}={ir.IntegerAttr(stated[name]).value}"
            for name, key in _COUNTS.items()
            if name in stated
        )
        kinds = [
            str(argument["mhlo.memory_kind"]) if "mhlo.memory_kind" in argument else ""
            for function in (each.attributes for each in module.body.operations)
            if "arg_attrs" in function and str(function["sym_name"]) == '"main"'
            for argument in map(ir.DictAttr, ir.ArrayAttr(function["arg_attrs"]))
        ]

    def placed(array: re.Match[str]) -> str:
        is_on_host = kinds and "host" in kinds.pop(0)
        return f"{array[1]}{{{array[2] or ''}:S(5)}}" if is_on_host else array[0]

    start, key, arrays = header.partition("entry_computation_layout=")
    return start + key + _ARRAY.sub(placed, arrays) + counts


def _main(form: str, most_bytes: str, most_seconds: str) -> None:
    for limit, wanted in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_DATA, int(most_bytes)),
        (resource.RLIMIT_CPU, int(most_seconds)),  # ends it even if its parent was killed
    ):
        allowed = resource.getrlimit(limit)[1]
        most = wanted if allowed == resource.RLIM_INFINITY else min(wanted, allowed)
        resource.setrlimit(limit, (most, allowed))
    try:
        sys.stdout.buffer.write(_hlo_text(form, sys.stdin.buffer.read()).encode())
    except Exception as error:
        sys.exit(f"\nREFUSED {type(error).__name__}: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
