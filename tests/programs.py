"""Random programs for four devices, built of each pass's pattern and its near misses."""

from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

from support import module_of

V = "f32[4,6]"


def listed(values):
    return str(np.asarray(values).tolist()).replace("[", "{").replace("]", "}")


@dataclass(frozen=True)
class Expectation:
    """Whether this pass changes the instruction with this name."""

    pass_name: str
    variant: str
    instruction: str
    fires: bool


@dataclass
class Program:
    random: object
    replicas: int
    lines: list = field(default_factory=list)
    computations: list = field(default_factory=list)
    expectations: list = field(default_factory=list)
    count: int = 0

    def op(self, shape, text):
        self.count += 1
        self.lines.append(f"v{self.count} = {shape} {text}")
        return f"v{self.count}"

    def number(self, value, type_="s32"):
        return self.op(f"{type_}[]", f"constant({value})")

    def fill(self, value, shape=V):
        return self.op(shape, f"broadcast({self.number(value, shape[:3])}), dimensions={{}}")

    def pick(self, pass_name, fires, misses):
        """A variant of a pattern, and a function that marks the instruction at stake."""
        variant = self.random.choice([*fires, *misses])

        def mark(name):
            self.expectations.append(Expectation(pass_name, variant, name, variant in fires))
            return name

        return variant, mark

    def device(self):
        replica, partition = (self.op("u32[]", f"{kind}-id()") for kind in ("replica", "partition"))
        first = self.op("u32[]", f"multiply({replica}, {self.number(4 // self.replicas, 'u32')})")
        return self.op("s32[]", f"convert({self.op('u32[]', f'add({first}, {partition})')})")

    def groups(self):
        """As written, in any mode that suits the grid, and as lists of devices."""
        order = list(range(4))
        self.random.shuffle(order)
        rows = np.reshape(order, (-1, self.random.choice([2, 4])))
        if self.replicas == 4:
            return f"replica_groups={listed(rows)}", rows
        self.count += 1
        channel = f"channel_id={self.count}"
        if self.replicas == 2 and (mode := self.random.randrange(3)):
            if mode == 1:
                return "replica_groups={{1,0}}", np.array([[2, 0], [3, 1]])
            return f"{channel}, replica_groups={{{{1,0}}}}", np.array([[2, 3, 0, 1]])
        return f"{channel}, use_global_device_ids=true, replica_groups={listed(rows)}", rows

    def gather(self, x, groups, size, is_async=False):
        whole, options = f"f32[{4 * size},6]", f"dimensions={{0}}, {groups}"
        if not is_async:
            return self.op(whole, f"all-gather({x}), {options}")
        start = self.op(f"({V}, {whole})", f"all-gather-start({x}), {options}")
        return self.op(whole, f"all-gather-done({start})")

    def digest(self, whole, size):
        """Back to the usual shape, in a way that minds the order of the shards."""
        shape = f"f32[{4 * size},6]"
        weighted = self.op(
            shape, f"multiply({whole}, {self.op(shape, 'iota(), iota_dimension=0')})"
        )
        stack = self.op(f"f32[{size},4,6]", f"reshape({weighted})")
        return self.op(
            V, f"reduce({stack}, {self.number(0, 'f32')}), dimensions={{0}}, to_apply=sum"
        )

    def mix(self, x, y):
        """Values stay small whole numbers, so that sums are exact."""
        return self.op(V, f"remainder({self.op(V, f'subtract({x}, {y})')}, {self.fill(17)})")

    def loop(self, x, weights, step, first, bound):
        """`step(i, carried, weights)` adds the lines of the body."""
        state, outer = f"(s32[], {V}, f32[3,4,6])", self.lines
        names = []
        for is_body in (False, True):
            self.lines = []
            whole = self.op(state, "parameter(0)")
            i, carried, stack = (
                self.op("", f"get-tuple-element({whole}), index={n}") for n in range(3)
            )
            if is_body:
                result, following = (
                    step(i, carried, stack),
                    self.op("", f"add({i}, {self.number(1)})"),
                )
                self.op("", f"tuple({following}, {result}, {stack})")
            else:
                self.op("", f"compare({i}, {self.number(bound)}), direction=LT")
            names.append(f"part{self.count}")
            self.computations.append("\n".join([f"{names[-1]} {{", *self.lines, "}"]))
        self.lines = outer
        start = self.op("", f"tuple({first}, {x}, {weights})")
        return self.op(state, f"while({start}), condition={names[0]}, body={names[1]}")


def repeated_gather(p, x):
    variant, mark = p.pick("all-gather-cse", ["equal"], ["other groups", "barrier", "async"])
    groups, rows = p.groups()
    size = rows.shape[1]
    first = p.digest(p.gather(x, groups, size), size)
    if variant == "other groups":
        groups = (
            f"channel_id=999, use_global_device_ids=true, replica_groups={listed(rows[:, ::-1])}"
        )
    if variant == "barrier":
        barrier = p.op("", f"opt-barrier({p.op('', f'tuple({x}, {first})')})")
        x = p.op("", f"get-tuple-element({barrier}), index=0")
    return p.mix(first, p.digest(mark(p.gather(x, groups, size, variant == "async")), size))


def disguised_gather(p, x):
    misses = ["overlap", "not zero", "maximum", "static pad"]
    variant, mark = p.pick("dus-to-all-gather", ["update", "sliced pad"], misses)
    groups, rows = p.groups()
    size, offsets = rows.shape[1], np.zeros(4, int)
    for row in rows.tolist():
        p.random.shuffle(row)
        offsets[row] = np.arange(size) * (3 if variant == "overlap" else 4)
    table = p.op("s32[4]", f"constant({listed(offsets)})")
    cell = p.op("s32[1]", f"dynamic-slice({table}, {p.device()}), dynamic_slice_sizes={{1}}")
    whole, offset, rest = f"f32[{4 * size},6]", p.op("s32[]", f"reshape({cell})"), 4 * size - 4
    if variant == "static pad":
        placed = p.op(whole, f"pad({x}, {p.number(0, 'f32')}), padding=0_{rest}x0_0")
    elif variant == "sliced pad":
        wide = p.op("", f"pad({x}, {p.number(0, 'f32')}), padding={rest}_{rest}x0_0")
        sizes = f"dynamic_slice_sizes={{{4 * size},6}}"
        placed = p.op(whole, f"dynamic-slice({wide}, {offset}, {p.number(0)}), {sizes}")
    else:
        base = p.fill(int(variant == "not zero"), whole)
        placed = p.op(whole, f"dynamic-update-slice({base}, {x}, {offset}, {p.number(0)})")
    reducer = "largest" if variant == "maximum" else "sum"
    return p.digest(mark(p.op(whole, f"all-reduce({placed}), {groups}, to_apply={reducer}")), size)


def sparse_update(p, x):
    variant, mark = p.pick("simplify", ["plain", "reshaped"], ["not zero", "transposing"])
    dims = {"reshaped": "1,4,1,6", "transposing": "6,4"}.get(variant, "4,6")
    row = p.op(
        f"f32[{dims.replace('4', '1')}]",
        f"reshape({p.op('', f'slice({x}), slice={{[1:2], [0:6]}}')})",
    )
    index = p.op(
        "s32[]", f"subtract({p.op('s32[]', f'add({p.device()}, {p.device()})')}, {p.number(1)})"
    )
    starts = ", ".join(index if size == "4" else p.number(0) for size in dims.split(","))
    placed = p.op(
        "",
        f"dynamic-update-slice({p.fill(int(variant == 'not zero'), f'f32[{dims}]')}, {row}, {starts})",
    )
    return mark(p.op(V, f"add({x}, {placed if dims == '4,6' else p.op(V, f'reshape({placed})')})"))


def reduced_concatenation(p, x):
    variant, mark = p.pick(
        "simplify", ["sum from 0", "largest from 5"], ["sum from 5", "product from 0"]
    )
    reducer, _, initial = variant.split()
    parts = [p.op("f32[1,4,6]", f"reshape({each})") for each in (x, p.op(V, f"negate({x})"), x)]
    joined = p.op("", f"concatenate({', '.join(parts)}), dimensions={{0}}")
    return mark(
        p.op(
            V, f"reduce({joined}, {p.number(initial, 'f32')}), dimensions={{0}}, to_apply={reducer}"
        )
    )


def nested_slices(p, x):
    variant, mark = p.pick("simplify", ["dense"], ["strided"])
    tall = p.op("", f"concatenate({x}, {p.op(V, f'abs({x})')}, {x}), dimensions={{0}}")
    inner = p.op("", f"slice({tall}), slice={{[1:12:{1 + (variant == 'strided')}], [0:6]}}")
    start = p.random.randrange(3)
    return mark(p.op(V, f"slice({inner}), slice={{[{start}:{start + 4}], [0:6]}}"))


def table_lookup(p, x):
    fires = ["unary", "by column", "dot", "twice", "reshaped"]
    variant, mark = p.pick("fold-table-lookups", fires, ["by row", "by data"])

    def constant(*dims):
        values = np.reshape([p.random.randrange(-4, 9) for _ in range(np.prod(dims))], dims)
        return p.op(f"f32{list(dims)}", f"constant({listed(values)})")

    def rows(table, ids, rank=1):
        options = f"offset_dims={{{rank}}}, collapsed_slice_dims={{0}}, start_index_map={{0}}"
        return p.op(
            "", f"gather({table}, {ids}), {options}, index_vector_dim={rank}, slice_sizes={{1,6}}"
        )

    column = p.op("f32[4]", f"reshape({p.op('', f'slice({x}), slice={{[0:4], [0:1]}}')})")
    ids = p.op("s32[4]", f"convert({column})")
    if variant == "reshaped":
        found = rows(constant(5, 6), p.op("s32[4,1]", f"reshape({ids})"), 2)
        return mark(p.op(V, f"reshape({found})"))
    found = rows(
        constant(5, 6), p.op("s32[4]", "constant({3,9,0,1})") if variant == "twice" else ids
    )
    if variant == "twice":
        return mark(rows(found, ids))
    if variant == "dot":
        return mark(
            p.op(
                V,
                f"dot({found}, {constant(6, 6)}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}",
            )
        )
    if variant.startswith("by"):
        axis = int(variant == "by column")
        other = (
            x
            if variant == "by data"
            else p.op(V, f"broadcast({constant((4, 6)[axis])}), dimensions={{{axis}}}")
        )
        return mark(p.op(V, f"subtract({other}, {found})"))
    return mark(p.op(V, f"abs({found})"))


def long_lived_gather(p, x):
    variant, mark = p.pick("regather", ["distant", "through views"], ["one user"])
    groups, rows = p.groups()
    size = rows.shape[1]
    whole = p.gather(x, groups, size, p.random.random() < 0.5)
    if variant == "through views":
        whole = p.op(
            "",
            f"transpose({p.op('', f'transpose({whole}), dimensions={{1,0}}')}), dimensions={{1,0}}",
        )
    early = x if variant == "one user" else p.digest(whole, size)
    tall = p.op("", f"concatenate({', '.join([early] * size)}), dimensions={{0}}")
    return p.digest(mark(p.op("", f"add({whole}, {tall})")), size)


def neighbouring_collectives(p, x):
    variant, mark = p.pick("combine-collectives", ["independent"], ["dependent", "other reducer"])
    groups, _ = p.groups()
    first = p.op(V, f"all-reduce({x}), {groups}, to_apply=sum")
    given = p.op(V, f"abs({first if variant == 'dependent' else x})")
    reducer = "product" if variant == "other reducer" else "sum"
    return p.mix(first, mark(p.op(V, f"all-reduce({given}), {groups}, to_apply={reducer}")))


def scanned_gather(p, x):
    name = p.random.choice(["hoist-gathers", "prefetch-gathers", "unroll"])
    fires, misses = {
        "hoist-gathers": (
            ["slice", "invariant", "backwards"],
            ["carried", "own slice", "data start"],
        ),
        "prefetch-gathers": (["slice", "invariant", "own slice"], ["carried"]),
        "unroll": (["slice", "carried"], ["data start"]),
    }[name]
    variant, mark = p.pick(name, fires, misses)
    groups, rows = p.groups()

    def step(i, carried, stack):
        if variant in ("backwards", "own slice", "invariant"):
            i = p.op(
                "",
                f"subtract({p.device() if variant == 'own slice' else p.number(2)}, {p.number(1) if variant == 'invariant' else i})",
            )
        window = f"dynamic-slice({stack}, {i}, {p.number(0)}, {p.number(0)}), dynamic_slice_sizes={{1,4,6}}"
        row = carried if variant == "carried" else p.op(V, f"reshape({p.op('', window)})")
        shard = p.op(V, f"negate({row})")
        whole = p.gather(shard, groups, rows.shape[1], p.random.random() < 0.5)
        return p.mix(
            p.digest(whole if name == "unroll" else mark(whole), rows.shape[1]),
            p.op(V, f"add({carried}, {carried})"),
        )

    weights = p.op(
        "f32[3,4,6]",
        f"multiply({p.op('f32[3,4,6]', f'broadcast({x}), dimensions={{1,2}}')}, {p.op('f32[3,4,6]', 'iota(), iota_dimension=0')})",
    )
    first = "zero" if variant == "data start" else p.number(p.random.randrange(-1, 2))
    loop = p.loop(x, weights, step, first, p.random.randrange(7))
    return p.op(V, f"get-tuple-element({mark(loop) if name == 'unroll' else loop}), index=1")


def checkpointed_gather(p, x):
    variant, mark = p.pick("keep-gathers", ["barrier", "converted"], ["no barrier", "other data"])
    groups, rows = p.groups()
    size = rows.shape[1]

    def gathered(shard):
        if variant == "converted":
            shard = p.op(V, f"convert({p.op('s32[4,6]', f'convert({shard})')})")
        return p.gather(shard, groups, size, p.random.random() < 0.5)

    first = p.digest(gathered(x), size)
    if variant != "no barrier":
        barrier = p.op("", f"opt-barrier({p.op('', f'tuple({x}, {first})')})")
        x = p.op("", f"get-tuple-element({barrier}), index={int(variant == 'other data')}")
    return p.mix(first, p.digest(mark(p.op("", f"negate({gathered(x)})")), size))


def dead_code(p, x):
    variant, mark = p.pick("dce", ["unused"], ["used"])
    result = mark(p.op(V, f"abs({x})"))
    return result if variant == "used" else x


FRAGMENTS = [
    *(repeated_gather, disguised_gather, sparse_update, reduced_concatenation, nested_slices),
    *(table_lookup, long_lived_gather, neighbouring_collectives, dead_code, *[scanned_gather] * 3),
    checkpointed_gather,
]


@st.composite
def programs(draw):
    """A module, and what each pass is expected to do to it."""
    random = draw(st.randoms(use_true_random=True))
    p = Program(random, random.choice([1, 2, 4]))
    p.lines += [f"x = {V} parameter(0)", "data = s32[] parameter(1)", "zero = subtract(data, data)"]
    values = ["x"]
    for fragment in random.sample(FRAGMENTS, random.randint(1, 4)):
        values.append(
            fragment(p, p.mix(random.choice(values), p.op(V, "iota(), iota_dimension=1")))
        )
    p.op("", f"tuple({', '.join(values[1:])})")
    header = random.choice(["", "is_scheduled=true"])
    counts = {"replicas": p.replicas, "partitions": 4 // p.replicas}
    return module_of(
        "\n".join(p.lines), "\n".join(p.computations), header, **counts
    ), p.expectations
