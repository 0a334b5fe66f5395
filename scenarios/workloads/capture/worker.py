"""The process that runs the user's code: a request comes in, and a folder of files goes out."""

import importlib
import math
import os
from pathlib import Path
from typing import Any

from hlosim.scenarios.compilers import xla
from hlosim.scenarios.compilers.inputs import Watcher
from hlosim.scenarios.compilers.process import FORCED
from hlosim.scenarios.compilers.records import TRACING, Delivery, Request
from hlosim.scenarios.compilers.worker import add_variables, serve, write_entry
from hlosim.scenarios.workloads.capture import user_code
from hlosim.scenarios.workloads.capture.target_view import TargetView

# A library that copies the environment reads these too, and they change from command to command.
_SHELL_STATE = ("_", "OLDPWD", "SHLVL")


def _capture(request: Request, delivery: Delivery, out: Path) -> None:
    def start_compiler() -> list[Any]:
        # As late as possible, since a script often sets its flags as it is imported.
        os.environ.update(FORCED)
        add_variables(delivery)
        return xla.compile_only_devices(request.topology)

    (out / TRACING).touch()
    # The cache's key holds the variables with flags, which here have the delivered ones added.
    watcher = Watcher(ignored={*delivery.variables, *_SHELL_STATE})
    view = TargetView(request.topology, start_compiler)
    view.install()
    lowered = user_code.lower(user_code.load_function(request), view.offered, request)
    (out / TRACING).unlink()
    inputs = watcher.stop()
    compiled = xla.compile_lowered(lowered, request.topology, view.offered, delivery.options, out)
    target = f"{request.file}:{request.function}"
    write_entry(compiled, inputs, target, request.topology, out, _argument_elements(lowered))


def _argument_elements(lowered: Any) -> int | None:
    """Count them here, since a partitioned module may not say how its parameters were sharded."""
    if not hasattr(lowered, "in_avals"):
        return None
    arrays = importlib.import_module("jax").tree.leaves(lowered.in_avals)
    return sum(math.prod(array.shape) for array in arrays)


if __name__ == "__main__":
    serve(_capture)
