"""What one chip can do, and how chips are joined."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from hlosim.hlo.ir import ChipKind
from hlosim.hlo.ops.groups import MAX_DEVICES
from hlosim.hlo.support.units import Bytes, BytesPerSecond, Capacity, FlopsPerSecond, Hertz, Latency

HARDWARE_FORMAT = 1

MOST_TIME_SCALE = 5

_LEAST_FRACTION = 1e-6


def _dead_or_fraction(speed: float) -> float:
    if 0 < speed < _LEAST_FRACTION:
        raise ValueError(f"it must be 0, or at least {_LEAST_FRACTION:g}.")
    return speed


PositiveCount = Annotated[int, Field(ge=1, le=MAX_DEVICES)]
DeviceId = Annotated[int, Field(ge=0, lt=MAX_DEVICES)]
Factor = Annotated[float, Field(ge=0, le=1e6)]
Elements = Annotated[float, Field(ge=0, le=1e15)]
Fraction = Annotated[float, Field(ge=_LEAST_FRACTION, le=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[FlopsPerSecond, Field(gt=0)]
Bandwidth = Annotated[BytesPerSecond, Field(gt=0)]


def _parse_size(given: object) -> tuple[int, ...]:
    text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    if not re.fullmatch(r"[1-9]\d{0,6}(x[1-9]\d{0,6})*", text.lower()):
        raise ValueError(
            f"`{text}` is not a size. Write a chip count or a shape, such as 16 or 4x4."
        )
    return tuple(map(int, text.lower().split("x")))


class Section(BaseModel):
    """A part of a user's file. It is frozen, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class MatmulRates(Section):
    """The peak rates of dense matmuls, by type, with f32 at the default precision.

    A narrow type that is left out runs at the rate of the next wider one.
    """

    bf16: Rate
    f64: Rate | None = None
    f32: Rate | None = None
    fp8: Rate | None = None
    fp4: Rate | None = None
    int8: Rate | None = None
    int4: Rate | None = None


FusionKind = Literal["loop", "reduction", "transpose", "gather", "scatter", "fft", "sort"]
"""The kinds of kernel that have no matmul."""


class GpuKernels(Section):
    """What bounds a GPU's kernels other than matmuls, by their kind."""

    relative_bandwidth: dict[FusionKind, Annotated[Factor, Field(ge=_LEAST_FRACTION)]] = {}
    """The bandwidth that each kind reaches, as a multiple of what `memory_efficiency` gives."""
    element_overhead: dict[FusionKind, Factor] = {}
    """What indexing, loading and storing one element costs, counted in arithmetic operations."""
    thread_overhead: Factor = 0
    """The same, in a kernel that starts a thread for each element."""
    relative_launch: Factor = 1
    """The least time of such a kernel, as a multiple of `launch`."""
    read_latency: Latency = 0
    """The time for each row that a thread of a column reduction sums."""
    atomic_collision: Latency = 0
    swap_collision: Latency = 0
    """The time for each colliding update of a scatter, with a native atomic and without one."""


class PallasKernels(Section):
    """What bounds a TPU's attention and grouped matmuls, beside their efficiencies."""

    mxu_width: PositiveCount = 128
    """The side of the matrix unit. Heads and weights are padded to a multiple of it."""
    block_latency: Latency = 0
    """The fixed cost of each block of attention's scores."""
    masked_block_cost: Factor = 0
    """The extra time of a block that the mask cuts through, as a fraction of another's."""
    weight_gradient_speed: Fraction = 1
    """The rate of a grouped matmul for its weights' gradient, as a fraction of its usual one."""


class Chip(Section):
    """A kind of chip. Its rates and sizes are those of one of its devices."""

    kind: ChipKind
    devices: Annotated[int, Field(ge=1, le=1024)] = 1
    """The number of devices on one chip, which share its links."""
    clock: Annotated[Hertz, Field(gt=0)] | None = None
    matmul: MatmulRates
    matmul_efficiency: Fraction = 1
    matmul_half_outputs: Elements = 0
    matmul_half_depth: Elements = 0
    """The output count and the depth at which a matmul reaches half its rate."""
    matmul_launch: Latency = 0
    """The fixed cost of a matmul, on top of `launch`."""
    matmul_serial_fraction: Share = 0
    """How much of the shorter of a matmul's arithmetic and memory traffic adds to the longer."""
    sustained_matmul_efficiency: Fraction | None = None
    burst: Latency = 0
    """A step's matmuls run at `matmul_efficiency` for this long, and then at the lower of both."""
    fp8_speed: Fraction = 1
    """The share of its peak that an fp8 matmul reaches, as a fraction of a bf16 one's."""
    grouped_speed: Fraction = 1
    """The rate of a grouped matmul, as a fraction of a plain matmul's."""
    grouped_half_rows: Elements = 0
    """The rows in a group at which a grouped matmul reaches half its rate."""
    grouped_launch: Latency = 0
    """The fixed cost of a grouped matmul, on top of a plain one's."""
    attention_efficiency: Fraction | None = None
    attention_half_keys: Elements = 0
    """The number of keys for each query at which attention reaches half its rate."""
    attention_softmax_share: Share = 0
    """The share of attention's time, with heads 128 wide, that narrower heads do not save."""
    attention_backward_speed: Annotated[Factor, Field(ge=_LEAST_FRACTION)] = 1
    """The FLOP rate of attention's backward pass, as a fraction of that of its forward pass."""
    attention_launch: Latency | None = None
    """The fixed cost of fused attention, in place of `matmul_launch`."""
    vector: Rate
    vector_efficiency: Fraction = 1
    kernels: GpuKernels | None = None
    """Without it, kernels are costed as on a TPU's vector unit."""
    pallas: PallasKernels | None = None
    """Without it, attention and grouped matmuls are costed as a GPU's libraries run them."""
    index_lookup: Latency = 0
    """The time for each slice that a gather or a scatter visits, if it visits them in turn."""
    element_update: Latency = 0
    """The same for a scatter of single elements, each of which waits for the one before."""
    serial_fraction: Share = 0
    """How much of the time of the less busy units adds to that of the busiest."""
    launch: Latency = 0
    launch_gap: Latency = 0
    """The time between two kernels, in which nothing runs."""
    host_round_trip: Latency = 0
    """The wait while the host reads a loop's condition or a branch's selector."""
    dispatch: Latency = 0
    """The wait for the host before a step. Steps that are queued ahead have none."""
    memory: Annotated[Capacity, Field(gt=0)]
    memory_headroom: Factor = 0
    """What the allocator needs on top of the live bytes, as a fraction of them."""
    memory_bandwidth: Bandwidth
    memory_efficiency: Fraction = 1
    matmul_memory_speed: Annotated[Factor, Field(ge=_LEAST_FRACTION)] = 1
    """The bandwidth of a matmul that is bound by reading HBM, as a multiple of a copy's."""
    vmem: Bytes = 0
    vmem_bandwidth: Bandwidth | None = None
    host_bandwidth: Bandwidth
    """The rate to the host, and at the same time the rate from it."""
    host_memory: Capacity | None = None
    """One device's share of its host's memory. None means that it is not known."""

    @property
    def long_run_efficiency(self) -> float:
        """The `matmul_efficiency` after a burst. A limit on power never speeds a matmul up."""
        return min(self.sustained_matmul_efficiency or 1, self.matmul_efficiency)

    def host_holds(self, size_bytes: int) -> bool:
        return self.host_memory is None or size_bytes <= self.host_memory

    @property
    def usable_bytes(self) -> int:
        return int(self.memory / (1 + self.memory_headroom))


class Protocol(Section):
    """Another way to use the same links. What it leaves out is as for bulk transfers."""

    launch: Latency | None = None
    hop_latency: Latency | None = None
    relative_bandwidth: Annotated[Factor, Field(ge=_LEAST_FRACTION)] = 1


class Links(Section):
    """The speed of one kind of link, for bulk transfers and under other protocols."""

    bandwidth: Bandwidth
    """The rate in one direction. For a switch or the network, it is all that a chip can send."""
    efficiency: Fraction = 1
    launch: Latency = 0
    hop_latency: Latency = 0
    low_latency: Protocol | None = None
    in_switch: Protocol | None = None
    point_to_point: Protocol | None = None

    @property
    def bytes_per_second(self) -> float:
        return self.bandwidth * self.efficiency


class Interconnect(Links):
    """The links within one TPU slice or one NVLink domain."""

    topology: Literal["torus", "switch", "full-mesh"]
    max_chips: PositiveCount
    spans_hosts: bool = False
    """Whether one switch joins as many hosts as `max_chips` allows."""
    axes: Annotated[int, Field(ge=1, le=4)] = 2
    wraparound: Literal["always", "never", "axes-of-16", "axes-of-32", "whole-cubes"] = "always"
    bidirectional: bool = True
    copy_bandwidth: Bandwidth | None = None
    """The rate at which a collective moves a device's own shard into place."""
    channels: PositiveCount = 4
    """How many collectives one device can have under way."""
    compute_share: Annotated[float, Field(ge=0, le=1 - _LEAST_FRACTION)] = 0
    """The share of a device's arithmetic that a collective at the links' full rate takes."""
    memory_share: Annotated[float, Field(ge=0, le=1 - _LEAST_FRACTION)] = 0
    """The least share of its speed that a memory-bound kernel loses to such a collective."""
    kernel_drag: Share = 0
    """The time that a collective loses for each second in which a kernel runs beside it."""


class Network(Links):
    """The links between slices or NVLink domains. Each chip has a NIC."""

    forwarding_efficiency: Fraction = 1
    """The share of the interconnect's rate that is left to a collective that also drives NICs."""
    pair_efficiency: Fraction = 1
    """The largest share of what a chip can send that can go to one peer."""
    message_time: Latency = 0
    """The time for each peer that an all-to-all reaches through the NIC."""
    oversubscription: Annotated[float, Field(ge=1, le=1e6)] = 1
    domains_per_leaf: PositiveCount = 1
    rails: bool = False
    """Whether each of a domain's NICs goes to a leaf switch of its own."""


AlgorithmName = Literal[
    "multi-axis", "axis-by-axis", "ring", "line", "hierarchical", "tree", "in-switch"
]


class Calibration(Section):
    """What `hlosim calibrate` found. The errors are 90th percentiles of what it left over."""

    compute_error: Factor | None = None
    interconnect_error: Factor | None = None
    network_error: Factor | None = None
    time_scale: Annotated[float, Field(ge=1 / MOST_TIME_SCALE, le=MOST_TIME_SCALE)] | None = None
    """What one timed step showed: every kernel and transfer takes this many times as long."""


class BadLink(Section):
    """A link that is slow or dead in both directions, named by its devices."""

    between: tuple[DeviceId, DeviceId] | None = None
    port: DeviceId | None = None
    nic: DeviceId | None = None
    speed: Annotated[Share, AfterValidator(_dead_or_fraction)]
    """The fraction of its usual bandwidth that it has. 0 means that it is dead."""

    @model_validator(mode="after")
    def _names_one_link(self) -> Self:
        if sum(each is not None for each in (self.between, self.port, self.nic)) != 1:
            raise ValueError("give one of `between: [A, B]`, `port: DEVICE` and `nic: DEVICE`.")
        return self

    @property
    def devices(self) -> tuple[int, ...]:
        return self.between or (self.port or self.nic or 0,)

    def __str__(self) -> str:
        if self.between:
            return f"the link between devices {self.between[0]} and {self.between[1]}"
        return f"the {'port' if self.nic is None else 'NIC'} of device {self.devices[0]}"


class Jitter(Section):
    """Random variation in the time of kernels."""

    sigma: Share
    """The standard deviation of the logarithm of the time of each run of kernels."""
    seed: Annotated[int, Field(ge=0, lt=2**128)] = 0
    runs: Annotated[int, Field(ge=1, le=10_000)] = 20


class Hardware(Section):
    """A cluster: its chip, its links, its size and its faults."""

    format: int = HARDWARE_FORMAT
    extends: str | None = None
    """A preset or another file, whose figures hold wherever this one gives none."""
    name: str
    description: str = ""
    preset: str | None = None
    """The preset that this hardware descends from."""
    caveat: str = ""
    """A warning that is listed with every result."""
    chip: Chip
    interconnect: Interconnect
    network: Network
    size: Annotated[tuple[int, ...], BeforeValidator(_parse_size)] | None = None
    """A chip count, a slice's shape or hosts x GPUs. None sizes it to the module."""
    slices: PositiveCount | None = None
    placement: tuple[tuple[DeviceId, ...], ...] | None = None
    """Each device's coordinates in its slice, or its host and GPU."""
    algorithms: dict[
        Literal["all-gather", "all-reduce", "reduce-scatter"], tuple[AlgorithmName, ...]
    ] = {}
    """The algorithms that the collective library has. A kind that is left out has them all."""
    algorithm: AlgorithmName | None = None
    protocol: Literal["bulk", "low-latency"] | None = None
    """The protocol that, like `algorithm`, is forced wherever it applies."""
    slow_chips: dict[DeviceId, Fraction] = {}
    """By device, the fraction of the usual speed at which it computes."""
    bad_links: tuple[BadLink, ...] = ()
    jitter: Jitter | None = None
    calibration: Calibration = Calibration.model_construct()

    @model_validator(mode="after")
    def _is_within_the_limit(self) -> Self:
        if refusal := self.size_refusal:
            raise ValueError(refusal)
        return self

    @property
    def size_refusal(self) -> str | None:
        """What to say if it has too many devices."""
        if math.prod(self.size or ()) * (self.slices or 1) * self.chip.devices <= MAX_DEVICES:
            return None
        return f"{self.name} is given more than the limit of {MAX_DEVICES:,} devices."
