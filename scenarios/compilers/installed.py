"""What can be learnt about the installed compilers without compiling a user's program."""

from collections.abc import Mapping
from functools import cache

from hlosim.hlo.errors import SettingError
from hlosim.hlo.groups import Grid
from hlosim.scenarios.compilers import process
from hlosim.scenarios.compilers.cache import compiled
from hlosim.scenarios.compilers.delivery import LocalInputs, deliver
from hlosim.scenarios.compilers.records import NO_SUCH_FLAG, Platform, Program
from hlosim.scenarios.compilers.topologies import platform_of, topology_of
from hlosim.schedules.flags import FlagValue
from hlosim.sim.hardware.schema import Hardware

_NOTHING = "HloModule nothing\nENTRY main { ROOT x = f32[] parameter(0) }"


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


def has_flag(hardware: Hardware, name: str, value: FlagValue) -> bool:
    """Say whether the compiler knows a flag, by compiling next to nothing with it.

    Any other fault raises, such as a value that the flag does not take.
    """
    topology = topology_of(hardware.model_copy(update={"size": None}), Grid(1, 1))
    versions = process.compiler_versions(topology.platform)
    delivery = deliver({name: value}, topology.platform, LocalInputs.read({name: value}).files)
    try:
        compiled(Program(_NOTHING, topology, 1, 1, True, [{}], [{}]), delivery, versions)
    except SettingError as error:
        if not str(error).startswith(NO_SUCH_FLAG):
            raise
        return False
    return True


def version_text(versions: Mapping[str, str], platform: Platform) -> str:
    packages = ("jax", "libtpu", "libtpu-nightly") if platform == "tpu" else ("jax",)
    return ", ".join(f"{name} {versions[name]}" for name in packages if name in versions)
