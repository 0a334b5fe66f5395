"""In the worker: makes shardings over compile-only GPUs keep their `memory_kind`.

Such a device lists no memories, so jaxlib drops the kind as a sharding is built, and an offloaded
array would be compiled into HBM. Here each sharding reports the kind that it would on a real GPU.
"""

import ctypes
import importlib
from typing import Any

# Fields of CPython's PyTypeObject, counted in pointers.
_VECTORCALL_OFFSET, _FLAGS = 7, 21


def keep() -> None:
    shardings = importlib.import_module("jax._src.sharding_impls")
    for name in ("NamedSharding", "SingleDeviceSharding", "GSPMDSharding"):
        _remember_kind(getattr(shardings, name))


def _remember_kind(sharding_class: Any) -> None:
    build, equals = sharding_class.__init__, sharding_class.__eq__
    native_kind = sharding_class._memory_kind.fget

    def build_with_kind(sharding: Any, *given: Any, **named: Any) -> None:
        build(sharding, *given, **named)
        is_abstract = type(getattr(sharding, "mesh", None)).__name__ == "AbstractMesh"
        if not is_abstract:
            sharding.hlosim_memory_kind = named.get("memory_kind") or "device"

    def kind_of(sharding: Any) -> Any:
        return native_kind(sharding) or getattr(sharding, "hlosim_memory_kind", None)

    def equals_with_kind(sharding: Any, other: Any) -> bool:
        # JAX's caches are keyed by shardings. Equal hashes for two kinds do no harm.
        return equals(sharding, other) is True and kind_of(sharding) == kind_of(other)

    sharding_class.__init__ = build_with_kind
    sharding_class.__eq__ = equals_with_kind
    sharding_class._memory_kind = property(kind_of)
    _call_through_init(sharding_class)


def _call_through_init(native_class: type) -> None:
    """Clear the shortcut by which nanobind builds an instance without looking up `__init__`.

    The class itself must change, since the user's file and JAX have imported it by name.
    """
    fields = ctypes.cast(id(native_class), ctypes.POINTER(ctypes.c_size_t))
    if fields[_FLAGS] != native_class.__flags__:
        raise TypeError("this Python lays its types out in an unknown way")
    metaclass = ctypes.cast(id(type(native_class)), ctypes.POINTER(ctypes.c_size_t))
    if offset := metaclass[_VECTORCALL_OFFSET]:
        ctypes.c_void_p.from_address(id(native_class) + offset).value = None
