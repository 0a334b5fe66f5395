"""Random finished programs that write in place, and a way to run them that really does."""

import numpy as np

from hlosim.hlo.analysis.trip_counts import annotated_trip_count
from hlosim.hlo.ir import attributes
from support import module_of

DEVICES, SIZE = 2, 4
SHARD, WHOLE = f"s32[{SIZE}]", f"s32[{DEVICES * SIZE}]"
_ALL = "channel_id={}, replica_groups={{{{0,1}}}}, use_global_device_ids=true"
_STATE = f"(s32[], {SHARD}, {SHARD})"


class _Writer:
    """Writes one computation. A value that is written over leaves the pool, so the order is safe."""

    def __init__(self, random, prefix, pool):
        self.random, self.prefix, self.pool = random, prefix, list(pool)
        self.given, self.lines, self.gathered, self.loops = list(pool), [], [], ""

    def op(self, shape, text):
        self.lines.append(f"{self.prefix}{len(self.lines)} = {shape} {text}")
        return f"{self.prefix}{len(self.lines) - 1}"

    def any(self):
        return self.random.choice(self.pool)

    def own(self):
        """Make a value that may be written over, and read it once first."""
        value = self.op(SHARD, f"negate({self.any()})")
        self.pool.append(self.op(SHARD, f"add({value}, {self.any()})"))
        return value

    def collective(self, kind, operands, start_shape, shape, more):
        groups = _ALL.format(self.random.randrange(1, 10**6))
        start = self.op(start_shape, f"{kind}-start({operands}), {groups}, {more}")
        if self.random.random() < 0.5:
            self.kernel()
        return self.op(shape, f"{kind}-done({start})")

    def kernel(self):
        opcode = self.random.choice(["add", "subtract", "xor"])
        self.pool.append(self.op(SHARD, f"{opcode}({self.any()}, {self.any()})"))

    def update(self):
        target, piece = self.own(), self.op("s32[2]", f"slice({self.any()}), slice={{[1:3]}}")
        at = self.op("s32[]", "constant(2)")
        self.pool.append(self.op(SHARD, f"dynamic-update-slice({target}, {piece}, {at})"))

    def gather(self):
        shapes = f"({SHARD}, {WHOLE})", WHOLE
        self.gathered.append(self.collective("all-gather", self.any(), *shapes, "dimensions={0}"))
        self.use_gathered(self.gathered[-1])

    def use_gathered(self, whole=None):
        if whole := whole or (self.gathered and self.random.choice(self.gathered)):
            self.pool.append(self.op(SHARD, f"slice({whole}), slice={{[2:6]}}"))

    def reduce(self):
        self.pool.append(
            self.collective("all-reduce", self.own(), SHARD, SHARD, "to_apply=int_sum")
        )

    def reduce_two(self):
        pair, operands = f"({SHARD}, {SHARD})", f"{self.own()}, {self.own()}"
        done = self.collective("all-reduce", operands, pair, pair, "to_apply=int_sum")
        self.pool += [self.op(SHARD, f"get-tuple-element({done}), index={n}") for n in (0, 1)]

    def loop(self):
        if self.loops or self.prefix != "e":
            return
        body = _Writer(self.random, "b", ["u", "v"])
        first, second = body.fill(6)
        self.loops = f"""
        test {{
          s = {_STATE} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          n = s32[] constant(4)
          ROOT more = pred[] compare(i, n), direction=LT
        }}
        body {{
          t = {_STATE} parameter(0)
          j = s32[] get-tuple-element(t), index=0
          u = {SHARD} get-tuple-element(t), index=1
          v = {SHARD} get-tuple-element(t), index=2
          {body.text}
          one = s32[] constant(1)
          next = s32[] add(j, one)
          ROOT out = {_STATE} tuple(next, {first}, {second})
        }}"""
        zero = self.op("s32[]", f"copy({self.op('s32[]', 'constant(0)')})")
        state = self.op(_STATE, f"tuple({zero}, {self.own()}, {self.own()})")
        loop = self.op(_STATE, f"while({state}), condition=test, body=body")
        self.pool += [self.op(SHARD, f"get-tuple-element({loop}), index={n}") for n in (1, 2)]

    def fill(self, count):
        """Write a body, and return what replaces each given value. The first needs few others."""
        steps = [self.kernel, self.update, self.gather, self.gather, self.use_gathered]
        for _ in range(count):
            self.random.choice([*steps, self.reduce, self.reduce_two, self.loop])()
        total = self.op(SHARD, f"negate({self.given[0]})")
        for value in self.pool[1:]:
            total = self.op(SHARD, f"add({total}, {value})")
        first = self.op(SHARD, f"add({self.given[0]}, {self.given[1]})")
        return first, self.op(SHARD, f"subtract({total}, {self.given[1]})")

    @property
    def text(self):
        return "\n".join(self.lines)


def random_program(random):
    """Both arguments are donated."""
    entry = _Writer(random, "e", ["w", "x"])
    first, second = entry.fill(random.randrange(4, 12))
    body = f"w = {SHARD} parameter(0)\nx = {SHARD} parameter(1)\n{entry.text}\n"
    aliases = "input_output_alias={ {0}: (0, {}, may-alias), {1}: (1, {}, may-alias) }"
    return module_of(
        f"{body}ROOT result = ({SHARD}, {SHARD}) tuple({first}, {second})",
        entry.loops,
        f"is_scheduled=true, num_partitions={DEVICES}, {aliases}",
    )


def run_in_place(module, arguments):
    """Run all devices at once, each array having a row for each. Gives each device's results."""
    given = [np.array([row[n] for row in arguments], np.int32) for n in (0, 1)]
    return list(zip(*_run(module.entry, given, given), strict=True))


def _run(computation, arguments, homes):
    """The root's operands are written into `homes` at the moment when they are made."""
    values, home_of = {}, dict(zip(computation.root.operands, homes, strict=False))
    for instruction in computation.instructions:
        operands = [values[operand] for operand in instruction.operands]
        if instruction.opcode == "parameter":
            value = arguments[int(instruction.payload)]
        else:
            value = _apply(instruction, operands)
        if instruction in home_of:
            home_of[instruction][...] = value
            value = home_of[instruction]
        values[instruction] = value
    return values[computation.root]


def _apply(instruction, operands):
    first = operands[0] if operands else None
    match instruction.opcode:
        case "constant":
            return np.full(DEVICES, int(instruction.payload), np.int32)
        case "add" | "subtract" | "xor" | "negate" | "copy":
            names = {"xor": "bitwise_xor", "negate": "negative"}
            return getattr(np, names.get(instruction.opcode, instruction.opcode))(*operands)
        case "slice":
            return first[:, attributes.slice_bounds(instruction)[0]].copy()
        case "tuple":
            return operands
        case "get-tuple-element":
            return first[attributes.integer(instruction, "index")]
        case "dynamic-update-slice":
            first[:, 2:4] = operands[1]
            return first
        case "while":
            for _ in range(annotated_trip_count(instruction) or 4):
                _run(instruction.callee("body"), [first], first)
            return first
        case "all-gather-start":  # it reads as late as it may
            return operands
        case "all-gather-done":
            results = [np.tile(shard.ravel(), (DEVICES, 1)) for shard in first]
        case "all-reduce-start":  # it writes as early as it may
            for array in operands:
                array[...] = array.sum(axis=0)
            return operands
        case "all-reduce-done":
            results = first
    return results if instruction.shape.is_tuple else results[0]
