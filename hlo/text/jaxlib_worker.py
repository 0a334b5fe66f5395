"""The process in which jaxlib prints StableHLO or an `HloModuleProto` as HLO text.

Its arguments are the form, and its caps in bytes and seconds. It reads standard input and writes
standard output. It runs as a script and imports nothing of hlosim, so that it starts quickly.
"""

import resource
import sys
from importlib import import_module
from typing import Any

# Small constants are tables of offsets, which hlosim evaluates. A file past this holds weights.
_MOST_BYTES_WITH_CONSTANTS = 1 << 24
_COUNTS = {"mhlo.num_replicas": "replica_count", "mhlo.num_partitions": "num_partitions"}


def _hlo_text(form: str, data: bytes) -> str:
    jaxlib = import_module("jaxlib._jax")
    # HLO's classes moved to a module of their own.
    hlo = jaxlib if hasattr(jaxlib, "hlo_module_from_text") else import_module("jaxlib._hlo")
    if form == "proto":
        module, counts = hlo.HloModule.from_serialized_hlo_module_proto(data), ""
    else:
        computation = jaxlib.mlir.mlir_module_to_xla_computation(
            data, use_tuple_args=False, return_tuple=False
        )
        module, counts = computation.get_hlo_module(), _device_counts(jaxlib, data)
    options = hlo.HloPrintOptions()
    options.print_large_constants = len(data) <= _MOST_BYTES_WITH_CONSTANTS
    header, _, body = module.to_string(options).partition("\n")
    return f"{header}{counts}\n{body}"


def _device_counts(jaxlib: Any, data: bytes) -> str:
    """Write StableHLO's counts of devices for HLO's header, since the translation drops them."""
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
        return "".join(
            f", {key}={ir.IntegerAttr(stated[name]).value}"
            for name, key in _COUNTS.items()
            if name in stated
        )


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
