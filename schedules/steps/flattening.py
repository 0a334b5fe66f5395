"""The first step of both compilers: inline calls, and drop what does no work."""

from hlosim.hlo.editing.inlining import forward_tuple_elements, inline_calls
from hlosim.hlo.ir import Computation, Module, attributes
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules.steps.copies import drop_copies
from hlosim.schedules.steps.offloading import placements_to_moves
from hlosim.schedules.target import Target

_SHARDING_HINTS = ("Sharding", "xla.sdy.FuncResultSharding")


def flatten(module: Module, target: Target) -> None:
    """Remove the calls, copies, tuples and annotations that JAX and partitioning leave behind."""
    inline_calls(module, target.may_fuse)
    for computation in sequenced_computations(module):
        _drop_sharding_hints(computation)
        drop_copies(computation, target.may_fuse)
        forward_tuple_elements(computation)
    placements_to_moves(module)
    remove_dead_code(module)


def _drop_sharding_hints(computation: Computation) -> None:
    """A program for one device has met no partitioner, which would have removed them."""
    calls = computation.having("custom-call")
    computation.replace(
        {x: x.operands[0] for x in calls if attributes.custom_call_target(x) in _SHARDING_HINTS}
    )
