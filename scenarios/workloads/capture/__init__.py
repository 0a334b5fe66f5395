"""Compiles a user's JAX program for hardware that is not there. Only the worker imports jax."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hlosim.hlo.support.errors import SettingError, located
from hlosim.hlo.support.reading import as_path, read_bytes
from hlosim.scenarios.compilers import cache, process
from hlosim.scenarios.compilers.delivery import LocalInputs, deliver
from hlosim.scenarios.compilers.installed import version_text
from hlosim.scenarios.compilers.records import Capture, Request
from hlosim.scenarios.compilers.topologies import topology_of
from hlosim.scenarios.settings.values import FILE_FLAGS
from hlosim.schedules.flags import FlagValue
from hlosim.sim.hardware.schema import Hardware

__all__ = ["Capture", "capture"]


def capture(
    target: str,
    hardware: Hardware,
    arguments: Mapping[str, Any],
    folder: Path,
    flags: Mapping[str, FlagValue] | None = None,
    needs_before_cse: bool = False,
) -> Capture:
    """Run `file.py:function`, found from `folder`, and compile what it returns."""
    file, function = _split(target, folder)
    with located(target):
        topology = topology_of(hardware)
        request = Request(str(file), function, _plain(arguments), str(folder.resolve()), topology)
        environment = process.environment()
        versions = process.compiler_versions(topology.platform)
        local = LocalInputs.read(flags or {})
        # The worker inherits the variables, but the files that they name must be in the key too.
        delivery = deliver(local.file_flags | dict(flags or {}), topology.platform, local.files)
        worker = partial(
            process.run_worker, f"{__package__}.worker", request, delivery, environment
        )
        entries = cache.captures_of(request, delivery, versions, environment, needs_before_cse)
        found = entries.find_or_make(worker)
    every_flag = local.flags(topology.platform) | dict(flags or {})
    return replace(
        found,
        notes=[*found.notes, *local.notes(topology.platform)],
        flags={name: value for name, value in every_flag.items() if name not in FILE_FLAGS},
        compiler_version=version_text(versions, topology.platform),
    )


def _split(target: str, folder: Path) -> tuple[Path, str]:
    name, _, function = target.rpartition(":")
    if not name.endswith(".py") or not function.isidentifier():
        raise SettingError(
            f"`{target}` does not name a function in a Python file. "
            "Write it like train.py:make_step."
        )
    file = folder / as_path(name)
    read_bytes(file)
    return file.resolve(), function


def _plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in arguments.items():
        try:
            json.dumps({name: value})
        except (TypeError, ValueError):
            raise SettingError(
                f"the argument `{name}` cannot be passed to another process. "
                "Give numbers, strings, booleans, and lists and mappings of them."
            ) from None
    # By name, so that the order in which they were given does not miss the cache.
    return {name: arguments[name] for name in sorted(arguments, key=str)}
