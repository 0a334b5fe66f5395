"""Folding, refolding and fast-forward change nothing, on random programs and random, uneven clusters."""

import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from hlosim.sim import execution
from hlosim.sim.engine.core import Engine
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


def transfer(random, devices, name, is_regular=False):
    """The shape of a start, and the lines of the start and of its done, given the start's name."""
    width = random.choice([2, 4, devices])
    ids = np.arange(devices)
    orders = [
        ids,
        ids.reshape(width, -1).T.ravel(),
        np.array(random.sample(range(devices), devices)),
    ]
    ids = random.choice(orders[:2] if is_regular else orders)
    groups = f"channel_id=1, replica_groups={listed(ids.reshape(-1, width))}"
    kind = random.choice(["all-reduce", "all-gather", "all-to-all", "collective-permute"])
    result = f"f32[{512 * width},512]" if kind == "all-gather" else X
    shape = {"all-reduce": X, "all-to-all": f"(({X}), {X})"}.get(kind, f"({X}, {result})")
    pairs = np.stack([ids, np.roll(ids, random.choice([1, 2]))], 1)[
        : random.choice([devices, devices - 1])
    ]
    if is_regular:
        pairs = np.stack([ids, ids ^ width // 2], 1)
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


def stretch(random, devices, prefix, is_regular=False):
    """Kernels, branches by stage, and transfers that overlap with both."""
    lines, pending = [], []
    for n in range(random.randint(1, 6)):
        name, choice = f"{prefix}{n}", random.random()
        if choice < 0.4:
            _, start, done = transfer(random, devices, name, is_regular)
            lines.append(start)
            pending.append(done % name)
        elif choice < 0.55 and pending:
            lines.append(pending.pop(random.randrange(len(pending))))
        elif choice < 0.65 and is_regular:
            lines.append(f"{name} = ({X}, {X}, u32[]) copy-start(x)")
            pending.append(f"{name}_done = {X} copy-done({name})")
        elif choice < 0.65:
            stage = f"s32[] convert(divide(partition-id(), u32[] constant({devices // 2})))"
            lines.append(
                f"{name} = conditional({stage}, x, x), branch_computations={{light, heavy}}"
            )
        else:
            lines.append(f"{name} = {random.choice([DOT, 'negate(x)'])}")
    return "\n".join(lines + pending)


def cluster(random, devices):
    name, _, size = random.choice(CLUSTERS[devices]).partition(":")
    size, _, slices = size.partition(",slices=")
    return {"extends": name, "size": size, "slices": slices or None}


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
    hardware = cluster(random, devices)
    name = hardware["extends"]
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


def resharding(random, devices, name):
    """An irregular permute, which may overlap with other work."""
    pairs = list(enumerate(random.sample(range(devices), devices)))[random.choice([0, 0, 3]) :]
    beside = stretch(random, devices, f"{name}beside", True) if random.random() < 0.3 else ""
    return f"""{name}start = ({X}, {X}) collective-permute-start(x), channel_id=1, source_target_pairs={listed(np.array(pairs))}
      {beside}\n {name}done = {X} collective-permute-done({name}start)"""


@st.composite
def resharded_cases(draw):
    """Regular stretches and loops, nested too, with irregular permutes between them and inside."""
    random = draw(st.randoms(use_true_random=True))
    devices, computations, numbers = random.choice(list(CLUSTERS)), [], itertools.count()
    everyone = f"channel_id=1, replica_groups=[1,{devices}]<=[{devices}], use_global_device_ids=true, to_apply=sum"

    def parts(depth, is_regular):
        lines = []
        for _ in range(random.randint(1, 3)):
            name, choice = f"p{next(numbers)}_", random.random()
            if choice < 0.3 and not is_regular:
                lines.append(resharding(random, devices, name))
            elif choice < 0.65 and depth < 2:
                lines.append(loop(name, parts(depth + 1, is_regular or random.random() < 0.5)))
            else:
                lines.append(stretch(random, devices, name, is_regular=True))
            if random.random() < 0.4:  # brings all devices level
                lines.append(f"{name}all = {X} all-reduce(x), {everyone}\n {name}then = negate(x)")
        return "\n".join(lines)

    def loop(name, body):
        shape, start, done = transfer(random, devices, f"{name}carried", is_regular=True)
        if random.random() < 0.7:  # nothing is in flight across iterations
            shape, start, done = X, f"{name}carried = negate(x)", f"{name}copy = copy(%s)"
        state = f"(s32[], {X}, {shape})"
        top = f"s = {state} parameter(0)\n i = get-tuple-element(s), index=0"
        computations.append(f"""{name}test {{ {top}
          c = compare(i, s32[] constant({random.randint(0, 5)})), direction=LT }}
        {name}body {{ {top}\n x = get-tuple-element(s), index=1\n earlier = get-tuple-element(s), index=2
          {body}\n {done % "earlier"}\n {start}
          t = tuple(add(i, s32[] constant(1)), x, {name}carried) }}""")
        return f"""{start}
          {name} = while(tuple(s32[] constant(0), x, {name}carried)), condition={name}test, body={name}body
          {name}last = get-tuple-element({name}), index=2\n {done % f"{name}last"}"""

    lines = [resharding(random, devices, "first"), parts(0, False), parts(0, False)]
    body = "\n".join([f"x = {X} parameter(0)", *lines])
    module = module_of(body, "\n".join(computations), "is_scheduled=true", partitions=devices)
    hardware = cluster(random, devices)
    if random.random() < 0.15:
        hardware["slow_chips"] = {random.randrange(devices): 0.9}
    return module, hardware_from_mapping(hardware, Path())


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


def compared_with_plain(case):
    """Check each shortcut against following everything, and return the result with all of them."""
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
    return result


def test_results_are_equal_with_and_without_each_shortcut():
    seen = Counter()

    @settings(max_examples=60)
    @given(cases())
    def check(case):
        result = compared_with_plain(case)
        is_uneven = result.straggler is not None
        seen["folded", is_uneven] += len(result.timelines) < result.devices
        seen["skipped", is_uneven] += result.timelines[0].skipped > 0

    check()
    assert (len(seen), min(seen.values()) >= 2) == (4, True), seen


def test_regions_that_are_run_once_for_all_classes_change_nothing():
    seen = Counter()

    @seed(0)  # the default seed is a hash of this function's text
    @settings(max_examples=20)
    @given(resharded_cases())
    def check(case):
        compared_with_plain(case)
        every_iteration = Options(fast_forward=False)
        with mock.patch.object(Engine, "resume", autospec=True, side_effect=Engine.resume) as runs:
            shared = simulate(*case, every_iteration)
        with mock.patch.object(execution, "share_uniform_regions"):
            apart = simulate(*case, every_iteration)
        for one, other in zip(shared.timelines, apart.timelines, strict=True):
            assert (one.first_device, one.runs) == (other.first_device, other.runs)
            assert sorted(one.spans, key=repr) == sorted(other.spans, key=repr)
        assert [each.utilisation for each in shared.links] == pytest.approx(
            [each.utilisation for each in apart.links]
        )
        starts = [call.args[1] for call in runs.call_args_list if call.args[1][0].position]
        seen.update(shared=bool(starts), again=len(starts) > 2, never=not starts)
        seen.update(from_inside_a_loop=any(len(frames) > 1 for frames in starts))

    check()
    assert min(seen.values()) >= 2, seen
