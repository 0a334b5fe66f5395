"""An instruction's height: how far it stands from the end of its computation."""

from typing import Literal

from hlosim.hlo.ir import Computation, Instruction, Users

HeightRule = Literal["longest-path", "per-user"]


def heights(
    computation: Computation, users: Users, rule: HeightRule = "longest-path"
) -> dict[Instruction, int]:
    """Measure each instruction's distance from the end of its computation.

    `per-user` is how XLA counted before July 2026: one more for each user that it visited.
    """
    found: dict[Instruction, int] = {}
    for instruction in reversed(computation.instructions):
        height = 0
        for user in users[instruction]:
            height = max(height + (rule == "per-user"), found[user] + 1)
        found[instruction] = height
    return found
