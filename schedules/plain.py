"""The least that any backend does, with no collective merged, moved or combined.

Costed as written, a partitioned module sends every elementwise operation through HBM and reduces
whole gradients only to slice them.
"""

from hlosim.hlo.editing.inlining import forward_tuple_elements, inline_calls
from hlosim.hlo.ir import Computation, Module, attributes
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules.gpu.expansions import expand
from hlosim.schedules.gpu.fusion_choices import chooser
from hlosim.schedules.steps.copies import drop_copies
from hlosim.schedules.steps.fusion import fuse
from hlosim.schedules.steps.offloading import name_moves, offload
from hlosim.schedules.steps.quantised_matmuls import use_quantised_operands
from hlosim.schedules.steps.reduce_scatters import form_reduce_scatters
from hlosim.schedules.target import Target

_SHARDING_HINTS = ("Sharding", "xla.sdy.FuncResultSharding")


def prepare(module: Module, target: Target) -> None:
    """Edit the module into the kernels that the ideal schedulers then order."""
    flatten(module, target)
    form_reduce_scatters(module, target.grid.one_slice)
    offload(module)
    if target.kind == "gpu":
        expand(module, target)
        use_quantised_operands(module)
        remove_dead_code(module)
        fuse(module, False, target.may_fuse, choose=chooser(module, target.may_fuse))
    else:
        fuse(module, True, target.may_fuse)


def flatten(module: Module, target: Target) -> None:
    """Remove the calls, copies, tuples and annotations that JAX and partitioning leave behind."""
    inline_calls(module, target.may_fuse)
    for computation in sequenced_computations(module):
        _drop_sharding_hints(computation)
        drop_copies(computation, target.may_fuse)
        forward_tuple_elements(computation)
    name_moves(module)
    remove_dead_code(module)


def _drop_sharding_hints(computation: Computation) -> None:
    """A program for one device has met no partitioner, which would have removed them."""
    calls = computation.having("custom-call")
    computation.replace(
        {x: x.operands[0] for x in calls if attributes.custom_call_target(x) in _SHARDING_HINTS}
    )
