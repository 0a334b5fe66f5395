"""Asks the installed compiler which flags it knows."""

from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers import process
from hlosim.scenarios.compilers.cache import compiled
from hlosim.scenarios.compilers.delivery import LocalInputs, deliver
from hlosim.scenarios.compilers.records import NO_SUCH_FLAG, Program
from hlosim.scenarios.compilers.topologies import topology_of

_NOTHING = "HloModule nothing\nENTRY main { ROOT x = f32[] parameter(0) }"


def has_flag(hardware, name, value):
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
