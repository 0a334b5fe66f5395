"""Folding and fast-forward change nothing, on random programs and random, uneven clusters."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlosim.sim.hardware.files import hardware_from_mapping
from hlosim.sim.simulation import Options, simulate
from programs import listed
from support import module_of

CLUSTERS = {
    8: ["v5e:2x4", "h100:2x4", "mi300x:1x8", "7x:2x2x1", "v4:2x2x2"],
    16: ["v5e:4x4", "v5e:16x1", "v6e:2x4,slices=2", "h100:4x4", "b200:2x8", "gb200:1x16"],
}
X = "f32[512,512]"
DOT = "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def transfer(random, devices, name):
    """The shape of a start, and the lines of the start and of its done, given the start's name."""
    width = random.choice([2, 4, devices])
    ids = np.arange(devices)
    ids = random.choice(
        [ids, ids.reshape(width, -1).T.ravel(), np.array(random.sample(range(devices), devices))]
    )
    groups = f"channel_id=1, replica_groups={listed(ids.reshape(-1, width))}"
    kind = random.choice(["all-reduce", "all-gather", "all-to-all", "collective-permute"])
    result = f"f32[{512 * width},512]" if kind == "all-gather" else X
    shape = {"all-reduce": X, "all-to-all": f"(({X}), {X})"}.get(kind, f"({X}, {result})")
    pairs = np.stack([ids, np.roll(ids, random.choice([1, 2]))], 1)[
        : random.choice([devices, devices - 1])
    ]
    options = {
        "all-reduce": f"{groups}, use_global_device_ids=true, to_apply=sum",
        "all-gather": f"{groups}, use_global_device_ids=true, dimensions={{0}}",
        "all-to-all": f"{groups}, dimensions={{0}}",
        "collective-permute": f"channel_id=1, source_target_pairs={listed(pairs)}",
    }[kind]
    return (
        shape,
        f"{name} = {shape} {kind}-start(x), {options}",
        f"{name}_done = {result} {kind}-done(%s)",
    )


def stretch(random, devices, prefix):
    """Kernels, branches by stage, and transfers that overlap with both."""
    lines, pending = [], []
    for n in range(random.randint(1, 6)):
        name, choice = f"{prefix}{n}", random.random()
        if choice < 0.4:
            _, start, done = transfer(random, devices, name)
            lines.append(start)
            pending.append(done % name)
        elif choice < 0.55 and pending:
            lines.append(pending.pop(random.randrange(len(pending))))
        elif choice < 0.65:
            stage = f"s32[] convert(divide(partition-id(), u32[] constant({devices // 2})))"
            lines.append(
                f"{name} = conditional({stage}, x, x), branch_computations={{light, heavy}}"
            )
        else:
            lines.append(f"{name} = {random.choice([DOT, 'negate(x)'])}")
    return "\n".join(lines + pending)


@st.composite
def cases(draw):
    random = draw(st.randoms(use_true_random=True))
    devices = random.choice(list(CLUSTERS))
    shape, start, done = transfer(random, devices, "carried")  # in flight across iterations
    state = f"(s32[], {X}, {shape})"
    before = f"""light {{ x = {X} parameter(0) }}
    heavy {{ x = {X} parameter(0)\n y = {DOT} }}
    test {{ s = {state} parameter(0)\n i = get-tuple-element(s), index=0
      c = compare(i, s32[] constant({random.randint(0, 25)})), direction=LT }}
    body {{ s = {state} parameter(0)\n i = get-tuple-element(s), index=0\n x = get-tuple-element(s), index=1
      earlier = get-tuple-element(s), index=2
      {stretch(random, devices, "a")}\n {done % "earlier"}\n {start}\n {stretch(random, devices, "b")}
      t = tuple(add(i, s32[] constant(1)), x, carried) }}"""
    body = f"""x = {X} parameter(0)\n {stretch(random, devices, "c")}\n {start}
      loop = while(tuple(s32[] constant(0), x, carried)), condition=test, body=body
      last = get-tuple-element(loop), index=2\n {done % "last"}"""
    name, _, size = random.choice(CLUSTERS[devices]).partition(":")
    size, _, slices = size.partition(",slices=")
    hardware = {"extends": name, "size": size, "slices": slices or None}
    if random.random() < 0.4:
        hardware["slow_chips"] = {random.randrange(devices): random.choice([0.3, 0.9])}
    if random.random() < 0.4:
        link = {
            "h100": {"port": 1},
            "b200": {"nic": 3},
            "gb200": {"port": 0},
            "mi300x": {"between": [0, 5]},
        }.get(name, {"nic": 2})
        hardware["bad_links"] = [
            link | {"speed": random.choice([0.5, 0.5 if "port" in link else 0])}
        ]
    if random.random() < 0.3:
        hardware["network"] = {"oversubscription": 4, "domains_per_leaf": 1}
    return module_of(body, before, "is_scheduled=true", partitions=devices), hardware_from_mapping(
        hardware, Path()
    )


def figures(result):
    """Of every device, since a wrong class need not be the slowest."""
    each = sorted((t.end, t.compute, t.exposed) for t in result.timelines for _ in range(t.devices))
    return np.array(each), {kind: (c.count, c.bytes) for kind, c in result.collectives.items()}


def explanations(result):
    """Picoseconds of waiting by instruction and cause, over all devices, and the use of links."""
    waits = Counter()
    for timeline in result.timelines:
        waits.update({k: v * timeline.devices for k, v in timeline.by_instruction.items()})
    return waits, sorted(link.utilisation for link in result.links)[-1:]


def test_results_are_equal_with_and_without_each_shortcut():
    seen = Counter()

    @settings(max_examples=60)
    @given(cases())
    def check(case):
        plain = Options(folding=False, fast_forward=False)
        reference = simulate(*case, plain)
        times, counts = figures(reference)
        waits, busiest = explanations(reference)
        for shortcuts in (
            {"folding": True},
            {"fast_forward": True},
            {"folding": True, "fast_forward": True},
        ):
            result = simulate(*case, replace(plain, **shortcuts))
            assert figures(result)[0] == pytest.approx(times, rel=1e-9, abs=100)  # picoseconds
            assert figures(result)[1] == counts
            found, link = explanations(result)
            assert [found[key] for key in waits | found] == pytest.approx(
                [waits[key] for key in waits | found], rel=1e-9, abs=2000
            )
            assert link == pytest.approx(busiest)
            path = result.critical_path
            assert path.compute_seconds + path.transfer_seconds == pytest.approx(
                reference.step_seconds, rel=1e-9, abs=1e-10
            )
        is_uneven = result.straggler is not None
        seen["folded", is_uneven] += len(result.timelines) < result.devices
        seen["skipped", is_uneven] += result.timelines[0].skipped > 0

    check()
    assert (len(seen), min(seen.values()) >= 2) == (4, True), seen
