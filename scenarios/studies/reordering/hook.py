"""Registers the search with JAX's hook after XLA's scheduler, and keeps JAX's caches apart."""

import importlib
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from importlib.metadata import version
from threading import Lock
from typing import Any

from hlosim.hlo.support.errors import HlosimError, SettingError
from hlosim.hlo.support.units import SIZE
from hlosim.hlo.text.protos import name_of, unprinted_fields
from hlosim.scenarios.studies.reordering import round_trip
from hlosim.scenarios.studies.reordering.job import order_for_job
from hlosim.schedules.ordering.checker import faults
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.reordering.orders import NotSearchedError

_NAME, _OLDEST_JAX = "hlosim", (0, 12)
_JAX_PREFIXES = ("jit_", "pmap_")
"""The compiler's trials of single kernels come through the hook too, under other names."""
_log = logging.getLogger("hlosim")
_in_use = Lock()


@contextmanager
def reordering(hardware: Hardware, peak_memory: float | str | None) -> Iterator[None]:
    peak_bytes = _limit_bytes(peak_memory)
    if hardware.chip.kind != "gpu":
        raise SettingError(f"the search is not offered for TPUs, and {hardware.name} is one.")
    jax, xla = _suitable_jax(), importlib.import_module("jax.extend.xla")
    key = f"hlosim {version('hlosim')} {hardware.model_dump_json()} {peak_bytes}"
    with ExitStack() as stack:
        if not _in_use.acquire(blocking=False):
            raise SettingError("`hlosim.reordering` is open already. Use one at a time.")
        stack.callback(_in_use.release)
        stack.enter_context(_persistent_cache_key(key))
        stack.enter_context(_jit_cache_key(jax)(key))
        stage, callback = (
            xla.PipelineStage.POST_SCHEDULER,
            partial(_transform, hardware, peak_bytes),
        )
        for platform in _platforms(jax):
            xla.register_hlo_module_transformation(
                callback, name=_NAME, stage=stage, platforms=platform
            )
            stack.callback(xla.clear_hlo_module_transformation, _NAME, stage, platform)
        yield


def _limit_bytes(peak_memory: float | str | None) -> int | None:
    try:
        return None if peak_memory is None else int(SIZE.parse(peak_memory))
    except ValueError:
        raise SettingError(
            f'`peak_memory` needs a size such as "60 GiB", or bytes, not {peak_memory!r}.'
        ) from None


def _suitable_jax() -> Any:
    try:
        jax = importlib.import_module("jax")
    except ImportError:
        raise SettingError("`hlosim.reordering` needs JAX: pip install 'hlosim[gpu]'.") from None
    if jax.__version_info__ < _OLDEST_JAX:
        raise SettingError(
            f"`hlosim.reordering` needs jax 0.12 or newer, and this is {jax.__version__}. The hook "
            "of jax 0.10 drops donation, so every donated array would take its memory twice. "
            "Upgrade JAX, or use `hlosim reorder` to see what there is to gain."
        )
    return jax


def _platforms(jax: Any) -> list[str]:
    bridge = importlib.import_module("jax._src.xla_bridge")
    bridge.backends()  # which loads the plugins, also for devices that are only described
    is_loaded = importlib.import_module("jaxlib._jax").pjrt_plugin_loaded
    return ["cpu", *filter(is_loaded, ["cuda"])]


@cache
def _jit_cache_key(jax: Any) -> Any:
    return jax.make_user_context()


@contextmanager
def _persistent_cache_key(key: str) -> Iterator[None]:
    """JAX's key knows nothing of hooks. It would serve either kind of program for the other."""
    cache_key: Any = importlib.import_module("jax._src.cache_key")
    others = cache_key.custom_hook
    cache_key.custom_hook = lambda: others() + key
    try:
        yield
    finally:
        cache_key.custom_hook = others


def _transform(hardware: Hardware, peak_bytes: int | None, proto: bytes) -> bytes | None:
    """Return the reordered module, or None to leave it. No failure may stop the user's compile."""
    name = "a module"
    try:
        if not (name := name_of(proto, "its proto")).startswith(_JAX_PREFIXES):
            return None
        module = round_trip.read(proto)
        if not (chosen := order_for_job(module, hardware, peak_bytes)):
            _log.info("hlosim left `%s` as it was: it has no collectives.", name)
            return None
        # Without them, the results of jax 0.12.2 have no sharding, and cannot be passed back in.
        reordered = round_trip.written(chosen.module) + unprinted_fields(proto, "its proto")
        if found := faults(module, round_trip.read(reordered)):
            raise NotSearchedError(f"the order failed its check as XLA read it: {found[0]}")
    except Exception as error:
        is_bug = not isinstance(error, HlosimError)
        reason = str(error).removesuffix(".")
        _log.warning("hlosim left `%s` as it was: %s.", name, reason, exc_info=is_bug)
        return None
    _log.info("hlosim reordered `%s`: %s", name, chosen.summary)
    return reordered
