"""The columns of a table of timings, and the ways in which people spell their headings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    """What a heading means."""

    key: str
    unit: str | None = ""
    """The unit of a bare number. None means that each cell must state its own."""
    may_be_a_name: bool = False
    """Whether the heading could also stand over names, as `host` and `gpu` can."""


def _counts(key: str, *nouns: str) -> dict[str, Column]:
    forms = ("{}s", "n{}", "n{}s", "num{}", "num{}s", "numberof{}s", "total{}s", "{}count")
    return {form.format(noun): Column(key) for noun in nouns for form in forms}


_DEVICES = ("gpu", "device", "chip", "rank", "tpu")
_HOSTS = ("node", "host", "machine", "server")
_TIMES = tuple(
    average + noun
    for average in ("", "avg", "average", "mean", "median")
    for noun in ("time", "latency", "duration", "elapsed", "elapsedtime", "runtime")
)
_TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec", "milliseconds"), "ms"),
    **dict.fromkeys(("us", "usec", "microseconds"), "us"),
    **dict.fromkeys(("ns", "nsec", "nanoseconds"), "ns"),
}
_SIZES = ("size", "messagesize", "msgsize")
_SIZE_UNITS = {
    **dict.fromkeys(("", "b", "byte", "bytes"), ""),
    **{unit.lower(): unit for unit in ("kB", "MB", "GB", "KiB", "MiB", "GiB")},
}

_BY_SPELLING: dict[str, Column] = {
    **{key: Column(key) for key in ("b", "m", "n", "k", "dtype", "device", "flag", "seconds")},
    **dict.fromkeys(("collective", "collectives", "op", "operation"), Column("collective")),
    **dict.fromkeys(("flopspers", "flopspersec", "flopspersecond"), Column("flops_per_s")),
    **{f"tflop{end}": Column("flops_per_s", "T") for end in ("s", "spers", "spersec")},
    **dict.fromkeys(("datatype", "precision"), Column("dtype")),
    **dict.fromkeys(("second", "secs", "sec"), Column("seconds")),
    **dict.fromkeys(("batch", "batchsize"), Column("b")),
    **dict.fromkeys(("flags", "flagged"), Column("flag")),
    **dict.fromkeys(_TIMES, Column("seconds", None)),
    **{t + u: Column("seconds", unit) for t in _TIMES for u, unit in _TIME_UNITS.items()},
    **{s + u: Column("size_bytes", unit) for s in _SIZES for u, unit in _SIZE_UNITS.items()},
    **_counts("size_bytes", "byte"),
    **_counts("gpus", *_DEVICES),
    **_counts("nodes", *_HOSTS),
    **_counts(
        "gpus_per_node", *(f"{d}{s}per{h}" for d in _DEVICES for s in ("", "s") for h in _HOSTS)
    ),
    **{f"{d}sper{h}": Column("gpus_per_node") for d in _DEVICES for h in _HOSTS},
    **{noun: Column("nodes", may_be_a_name=True) for noun in _HOSTS},
    **{noun: Column("gpus", may_be_a_name=True) for noun in ("gpu", "chip", "tpu")},
    "worldsize": Column("gpus"),
}


def column_named(heading: str) -> Column | None:
    """Return what a heading means, whatever its letter case and punctuation."""
    return _BY_SPELLING.get(re.sub("[^a-z0-9]", "", re.sub("[\u00b5\u03bc]", "u", heading.lower())))


def is_header(cells: Sequence[str]) -> bool:
    """Tell whether a row names a time or a rate, and something else that was timed."""
    keys = {column.key for column in map(column_named, cells) if column}
    return len(keys) > 1 and bool(keys & {"seconds", "flops_per_s"})
