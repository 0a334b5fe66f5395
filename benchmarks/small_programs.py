"""hlosim against XLA on the recorded programs of `jax_programs.py`, for each release of JAX.

usage: small_programs.py [--records FOLDER] [NAME...]

Times are hlosim's on both sides. The peaks that they are held to are XLA's own.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import hlosim
from rows import Comparison, Pair

RECORDS = Path(__file__).parent.parent / "tests" / "data" / "programs"


@dataclass(frozen=True)
class Outcome:
    name: str
    peak_bytes: Pair
    """Of the finished module: hlosim's, then XLA's."""
    estimated_seconds: Pair
    """The estimate's, then the finished module's."""
    estimated_peak_bytes: Pair
    """The estimate's, then XLA's."""


def hbm_peak_bytes(memory: dict[str, int]) -> int:
    """Take the host's buffers out of XLA's peak.

    That peak has the arguments and results of both memories, and the temporaries of the fuller
    one. If that is the host, the nearest figure for HBM is all that XLA allocates there.
    """

    def fixed(prefix: str) -> int:
        parts = (memory[f"{prefix}{part}_size_in_bytes"] for part in ("argument", "output"))
        return sum(parts) - memory[f"{prefix}alias_size_in_bytes"]

    if memory["host_temp_size_in_bytes"] > memory["temp_size_in_bytes"]:
        return fixed("") + memory["temp_size_in_bytes"]
    return memory["peak_memory_in_bytes"] - fixed("host_")


def outcome(record: Path) -> Outcome:
    facts = json.loads(record.read_text())
    estimate, finished = (
        hlosim.simulate(hlosim.load(record.with_suffix(f".{stage}.hlo.gz")), facts["hardware"])
        for stage in ("before", "finished")
    )
    peak = hbm_peak_bytes(facts["memory"])
    return Outcome(
        record.stem,
        (finished.peak_memory_bytes, peak),
        (estimate.step_seconds, finished.step_seconds),
        (estimate.peak_memory_bytes, peak),
    )


def records(release: Path, names: Sequence[str] = ()) -> list[Path]:
    return [path for path in sorted(release.glob("*.json")) if not names or path.stem in names]


def comparisons(_data: Path) -> Iterator[Comparison]:
    for release in sorted(RECORDS.iterdir()):
        outcomes, title = list(map(outcome, records(release))), release.name.replace("-", " ")
        yield Comparison(
            f"Small programs, {title}: XLA's peak memory",
            [found.peak_bytes for found in outcomes],
            {"worst": 3},
            "MEMORY_ERROR",
        )
        yield Comparison(
            f"Small programs, {title}: the estimate's time against the finished module's",
            [found.estimated_seconds for found in outcomes],
            {"worst": 20},
        )
        yield Comparison(
            f"Small programs, {title}: the estimate's memory against XLA's peak",
            [found.estimated_peak_bytes for found in outcomes],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--records", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    print(f"{'':38}    peak | estimate: time     peak")
    for release in sorted(arguments.records.iterdir()):
        for record in records(release, arguments.names):
            try:
                found = outcome(record)
            except hlosim.HlosimError as error:
                print(f"{release.name} {record.stem:29} {error}")
                continue
            pairs = found.peak_bytes, found.estimated_seconds, found.estimated_peak_bytes
            peak, time, estimated_peak = (ours / theirs - 1 for ours, theirs in pairs)
            label = f"{release.name} {found.name}"
            print(f"{label:38} {peak:+7.1%} | {time:+14.1%} {estimated_peak:+8.1%}")


if __name__ == "__main__":
    main()
