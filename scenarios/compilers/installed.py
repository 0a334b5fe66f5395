"""What can be learnt about the installed compilers without compiling a user's program."""

from collections.abc import Mapping
from functools import cache

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers import process
from hlosim.scenarios.compilers.records import Platform
from hlosim.scenarios.compilers.topologies import platform_of
from hlosim.sim.hardware.schema import Hardware


def compiler_version(hardware: Hardware) -> str | None:
    """Name the real compiler for this hardware, such as `jax 0.10.2`, if it is installed."""
    platform = platform_of(hardware)
    return _version_for(platform) if platform else None


@cache
def _version_for(platform: Platform) -> str | None:
    try:
        return version_text(process.compiler_versions(platform), platform)
    except SettingError:
        return None


def version_text(versions: Mapping[str, str], platform: Platform) -> str:
    packages = ("jax", "libtpu", "libtpu-nightly") if platform == "tpu" else ("jax",)
    return ", ".join(f"{name} {versions[name]}" for name in packages if name in versions)
