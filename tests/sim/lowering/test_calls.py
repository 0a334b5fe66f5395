"""Whatever calls a computation is looked into, on any thread, and in time that suits its size."""

import pytest
from pytest import approx

import hlosim
from support import FAULTS, counting_loop, module_of, overrides, round_hardware, topics

GIB = 2**30


def run(name, hardware=None, **options):
    return hlosim.simulate(hlosim.load(FAULTS / f"{name}.hlo"), hardware, **options)


def sizes(result):
    return {kind: (each.count, each.bytes) for kind, each in result.collectives.items()}


@pytest.mark.parametrize("name", ["tpu7x_offloaded", "tpu7x_offloaded_newer"])
def test_collectives_on_sparsecore_are_transfers(name):
    result = run(name, "7x:4")
    assert sizes(result) == {"all-gather": (1, GIB), "all-reduce": (1, GIB)}
    assert "uncosted" not in topics(result)
    assert result.peak_memory_bytes < 5.6 * GIB  # 1.125 given, 2 delivered, 2 copied, and scratch


def test_a_transfer_on_sparsecore_takes_as_long_as_a_plain_one():
    result = run("sparsecore", "v6e:2x4")
    assert result.step_seconds == approx(hlosim.collective_seconds("v6e:2x4", "all-gather", GIB))


def test_a_second_stream_does_its_matmul():
    result = run("gpu_second_stream", "h100:1")
    assert result.flops == approx(2 * 8192**3, rel=1e-3)
    assert "side stream" in topics(result)


@pytest.mark.parametrize("start", ["call-start(t), to_apply=f", "async-start(t), calls=f"])
def test_a_loop_inside_an_asynchronous_call_runs_all_its_iterations(start):
    state = "(s32[], f32[8])"
    before = counting_loop('y = f32[8] custom-call(x), custom_call_target="k"', count=5)
    before += f"f {{\n p = {state} parameter(0)\n ROOT w = {state} while(p), condition=loop_test, body=loop_body\n}}"
    body = f"""x = f32[8] parameter(0)
      zero = s32[] constant(0)
      t = {state} tuple(zero, x)
      s = (({state}), {state}) {start}
      ROOT d = {state} {start.split("-")[0]}-done(s)"""
    result = hlosim.simulate(module_of(body, before), "h100", costs={"k": "1s"})
    assert result.step_seconds == approx(5, rel=1e-3)


def test_a_kernel_s_own_transfer_takes_its_link_s_time():
    result = run("tpu_kernel_that_sends", round_hardware("torus", 4))
    assert result.step_seconds == approx(256 * 2**20 / 1e9, rel=0.01)


def test_an_ordering_token_rides_along():
    result = run("token_reduce_scatter", "a100")
    assert (result.devices, sizes(result)) == (4, {"reduce-scatter": (1, 4096 * 1024 * 2 + 2)})


def test_the_hint_for_a_branch_by_index_is_that_of_lax_cond():
    (hint,) = [each for each in run("cond_by_index", "h100").assumptions if "--branch" in each]
    assert "1 is true" in hint


def test_a_long_loop_that_settles_is_followed_to_its_end():
    result = run("long_solver", "h100", costs={"sine": "1ms", "tanh": "0"})
    assert result.step_seconds == approx((5 + 39999 * 4) * 1e-3, rel=0.02)
    assert "--trip-count refinement=N" in overrides(result)


@pytest.mark.parametrize("use", [hlosim.simulate, lambda m: hlosim.transform(m, ["dce"])])
def test_calls_that_multiply_are_refused(use):
    with pytest.raises(hlosim.HlosimError, match="limit of 1,000,000 instructions"):
        use(hlosim.load(FAULTS / "calls30.hlo"))


@pytest.mark.parametrize(
    ("written", "kind"),
    [
        ("f32[8] cross-replica-sum(x), replica_group_ids={0,1,0,1}", "all-reduce"),
        (
            "f32[4] all-reduce-scatter(x), dimensions={0}, replica_groups={{0,2},{1,3}}",
            "reduce-scatter",
        ),
    ],
)
def test_old_spellings_of_collectives(written, kind):
    module = module_of(f"x = f32[8] parameter(0)\n ROOT y = {written}, to_apply=sum")
    assert module.entry.root.attributes["replica_groups"] == "{{0,2},{1,3}}"
    assert sizes(hlosim.simulate(module)) == {kind: (1, 32)}


def test_an_unknown_collective_is_not_taken_for_a_kernel():
    module = module_of(
        "x = f32[8] parameter(0)\n y = f32[8] all-shuffle(x), replica_groups={{0,1}}"
    )
    with pytest.raises(hlosim.HlosimError, match="`all-shuffle` is not a collective"):
        hlosim.simulate(module)


def nested_loops(depth, count, innermost, first="s32[] constant(0)"):
    """Nest loops around one instruction. The innermost counts from `first`."""
    state, text, body = "(s32[], f32[])", "", f"y = f32[] {innermost}"
    for n in range(depth):
        head = f"p = {state} parameter(0)\n i = s32[] get-tuple-element(p), index=0"
        text += f"""test{n} {{ {head}\n ROOT r = compare(i, s32[] constant({count})), direction=LT }}
          body{n} {{ {head}\n x = f32[] get-tuple-element(p), index=1\n {body}
            j = add(i, s32[] constant(1))\n ROOT t = tuple(j, y) }}\n"""
        body = f"""z = {"s32[] constant(0)" if n else first}
          w = {state} while(tuple(z, x)), condition=test{n}, body=body{n}
          y = f32[] get-tuple-element(w), index=1"""
    return module_of(f"x = f32[] parameter(0)\n {body}", text)


SWAP = "collective-permute(x), source_target_pairs={{0,1},{1,0}}"


@pytest.mark.parametrize(
    ("depth", "count", "fast_forward", "cause"),
    [(20, 3, True, "nested this deeply"), (1, 2 * 10**9, False, "without fast-forward")],
)
def test_too_many_steps_to_follow_are_refused_at_once(depth, count, fast_forward, cause):
    with pytest.raises(hlosim.HlosimError, match=cause):
        hlosim.simulate(nested_loops(depth, count, SWAP), fast_forward=fast_forward)


def test_long_nested_loops_that_repeat_are_not_refused():
    result = hlosim.simulate(nested_loops(4, 1000, SWAP))
    assert result.collectives["collective-permute"].count == 1000**4


def test_a_guess_deep_inside_loops_does_not_double_the_time_with_each():
    module = nested_loops(20, 2, 'custom-call(x), custom_call_target="k"', "s32[] convert(x)")
    assert hlosim.simulate(module, costs={"k": "1s"}).step_seconds == approx(2**19, rel=1e-3)


def test_tuples_that_double_are_refused():
    lines = [f"t{n + 1} = tuple(t{n}, t{n})" for n in range(40)]
    with pytest.raises(hlosim.HlosimError, match="100,000 arrays"):
        hlosim.parse("\n".join(["t0 = f32[] parameter(0)", *lines]))


def test_a_collective_inside_a_call_on_sparsecore_overlaps_a_matmul():
    module = hlosim.parse("""HloModule sc, is_scheduled=true, num_partitions=8
      gather {
        p = bf16[8192,8192] parameter(0)
        flags = s32[32] parameter(1)
        kept = s32[32] custom-call(flags), custom_call_target="Noop"
        ROOT g = bf16[65536,8192] all-gather(p), channel_id=1, replica_groups=[1,8]<=[8],
          dimensions={0}, use_global_device_ids=true
      }, execution_thread="sparsecore"
      wrapper {
        q = bf16[8192,8192] parameter(0)
        r = s32[32] parameter(1)
        ROOT c = bf16[65536,8192] call(q, r), to_apply=gather
      }, execution_thread="sparsecore"
      ENTRY main {
        x = bf16[8192,8192] parameter(0)
        f = s32[32] parameter(1)
        s = ((bf16[8192,8192], s32[32]), bf16[65536,8192]) async-start(x, f),
          async_execution_thread="sparsecore", calls=wrapper
        y = bf16[8192,8192] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        d = bf16[65536,8192] async-done(s)
        ROOT t = (bf16[8192,8192], bf16[65536,8192]) tuple(y, d)
      }""")
    result = hlosim.simulate(module, "v6e:2x4")
    assert result.step_seconds == approx(hlosim.collective_seconds("v6e:2x4", "all-gather", GIB))
    assert not result.uncosted
