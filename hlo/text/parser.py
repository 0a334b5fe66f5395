"""Parses HLO text. It takes what XLA's parser takes, and leaves checking to the verifier."""

import re
import sys
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ir.graph import CALLEE_LISTS
from hlosim.hlo.ir.marks import restore_origins
from hlosim.hlo.ir.origins import ORIGIN
from hlosim.hlo.ir.scanner import (
    BRACKETED,
    MAX_RECURSIVE_NESTING,
    NAME,
    SPACE,
    STRING,
    Scanner,
    without_comments,
)
from hlosim.hlo.ir.shapes import TOKEN, Shape
from hlosim.hlo.ops.async_spellings import unify_async_spellings
from hlosim.hlo.ops.shape_inference import infer_shape
from hlosim.hlo.support.errors import ParseError, located, suggest
from hlosim.hlo.support.gc import collector_paused
from hlosim.hlo.text.old_syntax import (
    RENAMED_ATTRIBUTES,
    RENAMED_OPCODES,
    modern_groups,
    modern_literal,
)
from hlosim.hlo.text.shape_syntax import ARRAY_SHAPE, parse_shape, take_shape

_MAX_INFERRED_ARRAYS = 100_000
_CONTROL_CALLEES = ("body", "condition", "true_computation", "false_computation")
_CALLEES = {"to_apply", "calls", "select", "scatter", *_CONTROL_CALLEES, *CALLEE_LISTS}

_HEADER = re.compile(rf"{SPACE}HloModule\b{SPACE}%?([^\s,]+)")
_TABLE = re.compile(rf"{SPACE}(FileNames|FunctionNames|FileLocations|StackFrames)(?=\s+[\w%])")
_TABLE_ROW = re.compile(rf"{SPACE}(\d+\s+(?:{STRING}|\{{[^{{}}]*\}}))")
_COMPUTATION = re.compile(rf"{SPACE}(ENTRY\s+)?%?({NAME})(?={SPACE}[({{])")
_ARROW = re.compile(rf"{SPACE}->")
_DEFINITION = re.compile(rf"{SPACE}(ROOT\s+)?%?({NAME}){SPACE}=")
_OPCODE = re.compile(rf"{SPACE}([a-z][\w\-]*){SPACE}(?=\()")
_PLAIN_OPERANDS = re.compile(r"\(([^()\[#]*)\)")
_USUAL_OPERATION = re.compile(rf" (?>({ARRAY_SHAPE})) (?!constant)([a-z][\w\-]*)\(([\w.\-%, ]+)\)")
_PARAMETER_NUMBER = re.compile(r"[0-9]{1,9}")
_REFERENCE = re.compile(rf"{SPACE}%?({NAME})((?:#\d+)*)")
_TUPLE_READ = re.compile(r"\w#\d+[,)]")
_KEY = re.compile(rf"{SPACE},{SPACE}({NAME})\s*=\s*")
# The two values that hold spaces, or a comma, outside any bracket. They are slow to compile, so
# that waits until one is met.
_SPACED_VALUES = {
    "replica_groups": (
        rf"mesh\s*{BRACKETED}(?:\s*,\s*device_ids\s*=\s*{BRACKETED})?\s*{BRACKETED}"
        r"|\[[\d,\s]*\]\s*<=\s*\[[\d,\s]*\](?:\s*T\s*\([\d,\s]*\))?"
    ),
    "literal": rf"{ARRAY_SHAPE}\s+(?:{BRACKETED}|[^\s,}}]+)",
}


def parse_module(text: str, source: str = "") -> Module:
    with located(source), collector_paused():
        module = _Parser(text).module()
        for instruction in module.instructions() if ORIGIN in text else ():
            restore_origins(instruction)
        if "-start" in text:
            unify_async_spellings(module)
    module.source = source
    return module


@dataclass
class _Body:
    """A computation as far as it has been read."""

    instructions: list[Instruction] = field(default_factory=list)
    by_name: dict[str, Instruction] = field(default_factory=dict)
    unnamed: list[Instruction] = field(default_factory=list)
    root: Instruction | None = None
    declares_operands: bool = False
    """Whether an operand with a shape and a new name is a parameter, as in a lone instruction."""

    def listed(self, names: str) -> list[Instruction]:
        """Look up names that commas separate. An unknown one is a KeyError."""
        return [self.by_name[name.strip().removeprefix("%")] for name in names.split(",")]

    def add_unnamed(self, instruction: Instruction) -> Instruction:
        self.instructions.append(instruction)
        self.unnamed.append(instruction)
        return instruction

    def finish(self, name: str) -> Computation:
        # Named last, because the text may use the obvious name further down.
        suffix = 0
        for instruction in self.unnamed:
            while not instruction.name or instruction.name in self.by_name:
                suffix += 1
                instruction.name = f"{instruction.opcode}.{suffix}"
            self.by_name[instruction.name] = instruction
        return Computation(name, self.instructions, self.root or self.instructions[-1])


class _Parser:
    def __init__(self, text: str) -> None:
        self.scanner = Scanner(text)
        self.computations: dict[str, Computation] = {}
        self.depth = 0

    def module(self) -> Module:
        scanner = self.scanner
        header = scanner.take(_HEADER)
        attributes = self.plain_attributes() if header else {}
        tables = self.tables()
        if not header and _DEFINITION.match(scanner.text, scanner.position):
            entry = self.bare_instructions()
        else:
            entry = self.all_computations(attributes)
        name = header[1] if header else f"module_{entry.name}"
        return Module(name, list(self.computations.values()), entry, attributes, tables)

    def plain_attributes(self) -> dict[str, str]:
        attributes = {}
        while key := self.scanner.take(_KEY):
            attributes[key[1]] = self.scanner.value()
        return attributes

    def tables(self) -> dict[str, list[str]]:
        tables: dict[str, list[str]] = {}
        while title := self.scanner.take(_TABLE):
            rows = tables[title[1]] = []
            while row := self.scanner.take(_TABLE_ROW):
                rows.append(row[1])
        return tables

    def all_computations(self, header: dict[str, str]) -> Computation:
        """Read to the end of the text, and return the entry."""
        scanner, entry = self.scanner, None
        while True:
            if _HEADER.match(scanner.text, scanner.position):
                scanner.peek()
                raise scanner.error("a second module starts here. Keep one module in a file.")
            head = scanner.expect(_COMPUTATION, "a computation, such as `ENTRY main {`")
            if head[1] and entry:
                raise scanner.error(f"`{entry.name}` is already the ENTRY. Mark only one.")
            if head[2] in self.computations:
                raise scanner.error(f"a computation `{head[2]}` already exists. Rename one.")
            last = self.computation(head[2])
            last.attributes = self.plain_attributes()
            entry = last if head[1] else entry
            if not scanner.peek():
                break
        if entry is None and not _fits_entry_layout(last, header):
            raise scanner.error(
                "the file ends with no ENTRY computation, so it was cut off. "
                "Copy or dump the whole module again.",
                len(scanner.text.rstrip()),
            )
        return entry or last

    def computation(self, name: str) -> Computation:
        scanner = self.scanner
        outer, scanner.inside = scanner.inside, name
        if scanner.peek() == "(":
            scanner.bracketed()  # the parameters say it all again
            scanner.expect(_ARROW, "`->` and the result's shape")
            take_shape(scanner)
        scanner.expect_symbol("{")
        body = _Body()
        while self.instruction(body):
            pass
        if not body.instructions or not scanner.take_symbol("}"):
            raise scanner.unexpected("an instruction, such as `y = f32[8] negate(x)`")
        scanner.inside = outer
        self.computations[name] = computation = body.finish(name)
        return computation

    def bare_instructions(self) -> Computation:
        body = _Body(declares_operands=True)
        while self.instruction(body):
            pass
        if self.scanner.peek():
            raise self.scanner.unexpected("an instruction")
        name = self.unused_computation_name("main")
        self.computations[name] = computation = body.finish(name)
        return computation

    def instruction(self, body: _Body) -> bool:
        scanner = self.scanner
        head = scanner.take(_DEFINITION)
        if not head:
            return False
        name, line = head[2], scanner.line(head.start(2))
        if name in body.by_name:
            raise scanner.error(f"`{name}` is already defined on line {body.by_name[name].line}.")
        if head[1] and body.root:
            raise scanner.error(f"`{body.root.name}` is already the ROOT. Mark only one.")
        if instruction := self.usual_operation(body, name, line):
            self.attributes(body, instruction)
        else:
            shape = take_shape(scanner)
            instruction = self.operation(body, name, shape, line)
            self.attributes(body, instruction)
            instruction.shape = shape or self.inferred_shape(instruction)
        body.instructions.append(instruction)
        body.by_name[name] = instruction
        if head[1]:
            body.root = instruction
        return True

    def usual_operation(self, body: _Body, name: str, line: int) -> Instruction | None:
        """Read a shape, an opcode and its brackets in one match, as most lines of a dump allow.

        For anything else, faults included, it gives None and leaves the cursor where it was.
        """
        scanner = self.scanner
        found = _USUAL_OPERATION.match(scanner.text, scanner.position)
        if not found:
            return None
        shape, opcode, inside = found.groups()
        try:
            if opcode != "parameter":
                operands, number = body.listed(inside), ""
            elif _PARAMETER_NUMBER.fullmatch(inside):
                operands, number = [], inside
            else:
                return None
            # In one call and by position, as keywords and defaults slow a parse by about a tenth.
            instruction = Instruction(
                name, parse_shape(shape), _opcode(opcode), operands, {}, {}, (), number, line
            )
        except (ParseError, KeyError):
            return None
        scanner.position = found.end()
        return instruction

    def operation(self, body: _Body, name: str, shape: Shape | None, line: int) -> Instruction:
        """Read the opcode and its brackets. An omitted shape is for the caller to infer."""
        scanner = self.scanner
        opcode = scanner.expect(_OPCODE, "an opcode and its operands, such as `add(x, y)`")[1]
        instruction = Instruction(name, shape or TOKEN, _opcode(opcode), line=line)
        if opcode == "constant":
            instruction.payload = modern_literal(scanner.bracketed()[1:-1].strip())
        elif opcode == "parameter":
            instruction.payload = without_comments(scanner.bracketed()[1:-1]).strip()
            if not _PARAMETER_NUMBER.fullmatch(instruction.payload):
                raise scanner.error("a parameter needs its number, such as `parameter(0)`.")
        else:
            instruction.operands = self.operands(body)
        return instruction

    def operands(self, body: _Body) -> list[Instruction]:
        scanner = self.scanner
        start = scanner.position
        if plain := scanner.take(_PLAIN_OPERANDS):
            try:
                return body.listed(without_comments(plain[1]))
            except KeyError:
                scanner.position = start
        scanner.expect_symbol("(")
        operands: list[Instruction] = []
        while not scanner.take_symbol(")"):
            if operands and not scanner.take_symbol(","):
                raise scanner.unexpected("`,` or `)`")
            operands.append(self.operand(body))
        return operands

    def operand(self, body: _Body) -> Instruction:
        scanner = self.scanner
        shape = take_shape(scanner)
        line = scanner.line(scanner.position)
        if _OPCODE.match(scanner.text, scanner.position):
            self.descend()
            nested = self.operation(body, "", shape, line)
            nested.shape = shape or self.inferred_shape(nested)
            self.depth -= 1
            return body.add_unnamed(nested)
        reference = scanner.expect(_REFERENCE, "an operand")
        name = reference[1]
        if shape and body.declares_operands and name not in body.by_name:
            number = str(sum(each.opcode == "parameter" for each in body.instructions))
            body.by_name[name] = Instruction(name, shape, "parameter", payload=number, line=line)
            body.instructions.append(body.by_name[name])
        operand = self.defined(body, name)
        for index in reference[2].split("#")[1:]:
            element = Instruction("", TOKEN, "get-tuple-element", [operand], {"index": index})
            element.line = line
            element.shape = self.inferred_shape(element)
            operand = body.add_unnamed(element)
        if shape and not shape.has_dims_of(operand.shape):
            raise scanner.error(f"`{name}` is written as {shape} here, but is {operand.shape}.")
        return operand

    def defined(self, body: _Body, name: str) -> Instruction:
        if name in body.by_name:
            return body.by_name[name]
        scanner = self.scanner
        rest = scanner.text[scanner.position :].partition("\n}")[0]
        if re.search(rf"(?<![\w.\-]){re.escape(name)} =", rest):
            raise scanner.error(f"`{name}` is used before it is defined. Move it above this line.")
        raise scanner.error(f"`{name}` is not defined. {suggest(name, body.by_name)}")

    def attributes(self, body: _Body, instruction: Instruction) -> None:
        scanner = self.scanner
        while found := scanner.take(_KEY):
            key = sys.intern(found[1])
            if key in _CALLEES:
                instruction.callees[key] = self.callees(key)
            elif key == "control-predecessors":
                instruction.control_predecessors = self.control_predecessors(body)
            elif key in _SPACED_VALUES and (value := scanner.take(re.compile(_SPACED_VALUES[key]))):
                instruction.attributes[key] = value[0]
            elif key == "replica_group_ids":
                instruction.attributes["replica_groups"] = modern_groups(scanner.value())
            else:
                if instruction.opcode == "gather":
                    key = RENAMED_ATTRIBUTES.get(key, key)
                instruction.attributes[key] = scanner.value()

    def control_predecessors(self, body: _Body) -> tuple[Instruction, ...]:
        """Read the list, without the get-tuple-elements that the text names but leaves out.

        Nothing says which tuple those read. They do no work, so the edges can go.
        """
        names = re.findall(NAME, re.sub(r"#\d+", "", without_comments(self.scanner.value())))
        printed = (name for name in names if name in body.by_name or not self.omits_tuple_reads)
        return tuple(self.defined(body, name) for name in printed)

    @cached_property
    def omits_tuple_reads(self) -> bool:
        """Say whether operands are written as `%tuple#2`, as XLA's dump files have them."""
        return bool(_TUPLE_READ.search(self.scanner.text))

    def callees(self, key: str) -> tuple[Computation, ...]:
        if key not in CALLEE_LISTS:
            return (self.callee(),)
        self.scanner.expect_symbol("{")
        callees: list[Computation] = []
        while not self.scanner.take_symbol("}"):
            if callees:
                self.scanner.expect_symbol(",")
            callees.append(self.callee())
        return tuple(callees)

    def callee(self) -> Computation:
        if self.scanner.peek() == "{":
            self.descend()
            inline = self.computation(self.unused_computation_name(f"inline.{self.depth}"))
            self.depth -= 1
            return inline
        name = self.scanner.expect(_REFERENCE, "the name of a computation")[1]
        if name not in self.computations:
            raise self.scanner.error(
                f"no computation `{name}` is defined above. {suggest(name, self.computations)}"
            )
        return self.computations[name]

    def unused_computation_name(self, name: str) -> str:
        while name in self.computations or name in self.scanner.text:
            name += "_"
        return name

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_RECURSIVE_NESTING:
            raise self.scanner.error(
                f"instructions nest more than {MAX_RECURSIVE_NESTING} deep. Name the inner ones."
            )

    def inferred_shape(self, instruction: Instruction) -> Shape:
        shape = infer_shape(instruction)
        if shape is None:
            raise self.scanner.error(
                f"the shape of a {instruction.opcode} cannot be inferred. "
                "Write it before the opcode."
            )
        if len(shape.leaves) > _MAX_INFERRED_ARRAYS:  # tuples of tuples can double with each line
            raise self.scanner.error(
                f"this tuple has over the limit of {_MAX_INFERRED_ARRAYS:,} arrays for an inferred "
                "shape. Write its shape before the opcode."
            )
        return shape


@lru_cache(maxsize=512)
def _opcode(written: str) -> str:
    """Give today's name as one shared string, which every later walk of a module reads sooner."""
    return sys.intern(RENAMED_OPCODES.get(written, written))


def _fits_entry_layout(computation: Computation, header: dict[str, str]) -> bool:
    """Tell whether the last computation can be the entry that the header describes."""
    layout = Scanner(header.get("entry_computation_layout", "")[1:])
    try:
        parameters = take_shape(layout)
    except ParseError:
        return True
    shapes = [parameter.shape for parameter in computation.parameters]
    return parameters is None or (
        len(parameters.elements) == len(shapes)
        and all(map(Shape.has_dims_of, parameters.elements, shapes))
    )
