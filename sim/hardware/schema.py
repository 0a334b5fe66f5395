"""What one chip can do, and how chips are joined."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hlosim.hlo.units import Bytes, BytesPerSecond, Capacity, FlopsPerSecond, Hertz, Latency

HARDWARE_FORMAT = 1

Fraction = Annotated[float, Field(gt=0, le=1)]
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
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class MatmulRates(Section):
    """Dense peaks. f32 is at the default precision. A narrow type left out runs as bf16."""

    bf16: Rate
    f64: Rate | None = None
    f32: Rate | None = None
    fp8: Rate | None = None
    fp4: Rate | None = None
    int8: Rate | None = None
    int4: Rate | None = None


class Chip(Section):
    """The figures are those of one device."""

    kind: Literal["tpu", "gpu"]
    devices: PositiveInt = 1
    """On one chip. They share its links."""
    clock: Annotated[Hertz, Field(gt=0)] | None = None
    matmul: MatmulRates
    matmul_efficiency: Fraction = 1
    matmul_half_outputs: NonNegativeFloat = 0
    matmul_half_depth: NonNegativeFloat = 0
    """The output count and the depth at which a matmul reaches half its rate."""
    matmul_launch: Latency = 0
    """On top of `launch`."""
    attention_efficiency: Fraction | None = None
    vector: Rate
    vector_efficiency: Fraction = 1
    serial_fraction: Share = 0
    """How much of the time of the less busy units adds to that of the busiest."""
    launch: Latency = 0
    memory: Annotated[Capacity, Field(gt=0)]
    memory_headroom: NonNegativeFloat = 0
    """What the allocator needs on top of the live bytes, as a fraction of them."""
    memory_bandwidth: Bandwidth
    memory_efficiency: Fraction = 1
    vmem: Bytes = 0
    vmem_bandwidth: Bandwidth | None = None
    host_bandwidth: Bandwidth

    @property
    def usable_bytes(self) -> int:
        return int(self.memory / (1 + self.memory_headroom))


class Protocol(Section):
    """Another way to use the same links. What it leaves out is as for bulk transfers."""

    launch: Latency | None = None
    hop_latency: Latency | None = None
    relative_bandwidth: PositiveFloat = 1


class Links(Section):
    bandwidth: Bandwidth
    """One way. For a switch or the network, all that one chip can send."""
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
    """Within one TPU slice or one NVLink domain."""

    topology: Literal["torus", "switch", "full-mesh"]
    max_chips: PositiveInt
    spans_hosts: bool = False
    """Whether one switch joins as many hosts as `max_chips` allows."""
    axes: Annotated[int, Field(ge=1, le=4)] = 2
    wraparound: Literal["always", "never", "axes-of-16", "whole-cubes"] = "always"
    bidirectional: bool = True
    copy_bandwidth: Bandwidth | None = None
    """At which a collective moves a device's own shard into place."""
    channels: PositiveInt = 4
    """How many collectives one device can have under way."""
    compute_share: Annotated[float, Field(ge=0, lt=1)] = 0
    """Of a device's arithmetic, which a collective takes while it is under way."""


class Network(Links):
    """Between slices or NVLink domains. Each chip has a NIC."""

    forwarding_efficiency: Fraction = 1
    """Of the interconnect, for a collective that also drives NICs."""
    pair_efficiency: Fraction = 1
    """Of what a chip can send, the most that can go to one peer."""
    message_time: Latency = 0
    """For each peer that an all-to-all reaches through the NIC."""
    oversubscription: Annotated[float, Field(ge=1)] = 1
    domains_per_leaf: PositiveInt = 1
    rails: bool = False
    """Whether each of a domain's NICs goes to a leaf switch of its own."""


AlgorithmName = Literal[
    "multi-axis", "axis-by-axis", "ring", "line", "hierarchical", "tree", "in-switch"
]


class Calibration(Section):
    """What `hlosim calibrate` left unexplained, as 90th percentiles of the relative error."""

    compute_error: NonNegativeFloat | None = None
    interconnect_error: NonNegativeFloat | None = None
    network_error: NonNegativeFloat | None = None


class BadLink(Section):
    """Both directions of one link, named by devices."""

    between: tuple[NonNegativeInt, NonNegativeInt] | None = None
    port: NonNegativeInt | None = None
    nic: NonNegativeInt | None = None
    speed: Share
    """Of its usual bandwidth. 0 is dead."""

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
    sigma: Share
    """The standard deviation of the logarithm of the time of each run of kernels."""
    seed: NonNegativeInt = 0
    runs: Annotated[int, Field(ge=1, le=10_000)] = 20


class Hardware(Section):
    format: int = HARDWARE_FORMAT
    extends: str | None = None
    """A preset or another file, whose figures hold wherever this one gives none."""
    name: str
    description: str = ""
    preset: str | None = None
    """The one that it descends from."""
    caveat: str = ""
    """Listed with every result."""
    chip: Chip
    interconnect: Interconnect
    network: Network
    size: Annotated[tuple[int, ...], BeforeValidator(_parse_size)] | None = None
    """A chip count, a slice's shape or hosts x GPUs. None sizes it to the module."""
    slices: PositiveInt | None = None
    placement: tuple[tuple[NonNegativeInt, ...], ...] | None = None
    """Each device's coordinates in its slice, or its host and GPU."""
    algorithms: dict[
        Literal["all-gather", "all-reduce", "reduce-scatter"], tuple[AlgorithmName, ...]
    ] = {}
    """Those that the collective library has. For a kind that is left out, all."""
    algorithm: AlgorithmName | None = None
    protocol: Literal["bulk", "low-latency"] | None = None
    """These two are forced wherever they apply."""
    slow_chips: dict[NonNegativeInt, Fraction] = {}
    """By device, the fraction of the usual speed at which it computes."""
    bad_links: tuple[BadLink, ...] = ()
    jitter: Jitter | None = None
    calibration: Calibration = Calibration.model_construct()
