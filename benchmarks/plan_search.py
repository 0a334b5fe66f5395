"""What a plan's default search loses against `thorough`, for docs/reference/planning.md.

usage: plan_search.py

The thorough searches take about two thousand simulations in all.
"""

import statistics
from typing import Any

import hlosim

CASES: list[tuple[dict[str, Any], str, int, dict[str, str]]] = [
    ({"model": "llama3-8b", "sequence": 8192, "batch": 16}, "h100", 8, {}),
    ({"model": "llama3-8b", "sequence": 32768, "batch": 8}, "v5p", 4, {}),
    ({"model": "mixtral-8x7b", "layers": 8, "sequence": 4096, "batch": 8}, "h100", 4, {}),
    ({"model": "llama2-7b", "sequence": 4096, "batch": 8}, "v6e", 8, {}),
    (
        {"model": "llama3-8b", "layers": 8, "sequence": 8192, "batch": 4},
        "a100",
        4,
        {"peak_memory": "24GiB"},
    ),
    (
        {"model": "llama2-7b", "framework": "megatron", "layers": 16, "sequence": 8192, "batch": 4},
        "h100",
        4,
        {},
    ),
]

MeshGroup = tuple[int, int, int]


def searched(scenario: dict[str, Any], **plan: Any) -> tuple[dict[MeshGroup, float], int]:
    """Give the least time that fits for each `pp`, `ep` and `tp`, and the simulations run."""
    frame = hlosim.plan(scenario | {"plan": plan})
    best: dict[MeshGroup, float] = {}
    fitting = frame[(frame.fit == "fits") & ~frame.over_budget].sort_values("step_seconds")
    for mesh, seconds in zip(fitting.mesh, fitting.step_seconds, strict=True):
        best.setdefault((mesh["pp"], mesh["ep"], mesh["tp"]), seconds)
    return best, frame.attrs["simulated"]


def main() -> None:
    print("| Plan | Simulations | Thorough | Fastest point | Groups: mean | Worst | Missing |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    for transformer, hardware, chips, budget in CASES:
        scenario = {"workload": {"transformer": transformer}, "budget": budget}
        found, count = searched(scenario, hardware=hardware, chips=chips)
        best, all_count = searched(scenario, hardware=hardware, chips=chips, thorough=True)
        losses = [seconds / best[group] - 1 for group, seconds in found.items()]
        print(
            f"| `{transformer['model']}`, {transformer['sequence']:,} tokens, {chips} {hardware} "
            f"| {count} | {all_count} | {min(found.values()) / min(best.values()) - 1:.1%} "
            f"| {statistics.mean(losses):.1%} | {max(losses):.1%} "
            f"| {len(best) - len(found)} of {len(best)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
