"""Arrays described as look-ups into tables, and the text of such a description."""

from dataclasses import dataclass
from functools import cached_property

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.evaluator.values import Array, literal_text
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape


@dataclass(frozen=True, eq=False)
class Unknown:
    shape: Shape
    instruction: Instruction


@dataclass(frozen=True, eq=False)
class Constant:
    shape: Shape
    source: Instruction | Array
    """An instruction's literal is read only when something folds into it."""

    @cached_property
    def table(self) -> Array | None:
        """None where the dump left the data out."""
        if not isinstance(self.source, Instruction):
            return self.source
        value = Scope(None).value(self.source)
        return None if value is None else value[0, ...]


@dataclass(frozen=True, eq=False)
class Reshaped:
    shape: Shape
    operand: "Expr"


@dataclass(frozen=True, eq=False)
class ScalarIndexed:
    """`source` without its dimension `axis`, and with those of `indices` at `output_dims`."""

    shape: Shape
    source: "Expr"
    indices: "Expr"
    axis: int
    output_dims: tuple[int, ...]


Expr = Unknown | Constant | Reshaped | ScalarIndexed


def node_text(root: Expr, print_constants: bool = False) -> str:
    words: list[str] = []
    todo: list[Expr | str] = [root]  # not recursion: a chain of reshapes can be long
    while todo:
        match node := todo.pop():
            case str():
                words.append(node)
            case Unknown():
                words.append(f"%{node.instruction.name}")
            case Constant():
                shape = node.shape.text_without_layout
                words.append(f"(constant {shape}")
                if print_constants:
                    data = "{...}" if node.table is None else literal_text(node.table)
                    words.append(f" {shape} {data}")
                words.append(")")
            case Reshaped():
                todo += [f" to {node.shape.text_without_layout})", node.operand, "(reshape "]
            case ScalarIndexed():
                is_constant = isinstance(node.source, Constant)
                head = "(scalar-indexed-const " if is_constant else "(scalar-indexed "
                tail = f" {node.axis}->[{','.join(map(str, node.output_dims))}])"
                todo += [tail, node.indices, " ", node.source, head]
    return "".join(words)
