"""An estimate of what a backend does to a partitioned module before it schedules it.

Costed as written, such a module sends every elementwise operation through HBM and reduces whole
gradients only to slice them.
"""

from collections.abc import Callable

from hlosim.hlo.editing.inlining import forward_tuple_elements, inline_calls
from hlosim.hlo.groups import Grid
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.opcodes import sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules.backend.copies import drop_copies
from hlosim.schedules.backend.fusion import fuse
from hlosim.schedules.backend.offloading import offload
from hlosim.schedules.backend.quantised_matmuls import use_quantised_operands
from hlosim.schedules.backend.reduce_scatters import form_reduce_scatters


def estimate_backend(
    module: Module, grid: Grid, is_tpu: bool, may_fuse: Callable[[Instruction], bool]
) -> None:
    """Edits the module. It never merges collectives: that is what the passes are there to try."""
    inline_calls(module, may_fuse)
    for computation in sequenced_computations(module):
        drop_copies(computation, may_fuse)
        forward_tuple_elements(computation)
    remove_dead_code(module)
    form_reduce_scatters(module, grid)
    offload(module)
    if not is_tpu:
        use_quantised_operands(module)
        remove_dead_code(module)
    fuse(module, is_tpu, may_fuse)
    remove_dead_code(module)
