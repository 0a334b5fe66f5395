"""Idle time, host copies and overlap, on hardware where a product of two matrices takes 2 ms."""

import pytest
from pytest import approx

import hlosim
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.programs import generate
from support import counting_loop, looped, module_of, round_hardware, topics

X, HOST = "f32[1000,1000]", "f32[1000,1000]{1,0:S(5)}"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
PRODUCTS = f"a = {X} dot(x, x), {DOT}\n y = {X} dot(a, a), {DOT}"
SWAP = f"\n b = {X} collective-permute(x), source_target_pairs={{{{0,1}},{{1,0}}}}"
SCHEDULED = "is_scheduled=true"
GAP, ROUND_TRIP = "launch_gap: 1 ms", "host_round_trip: 1 ms"


@pytest.fixture
def run(tmp_path):
    def simulate(module, chip="", links="", **options):
        (path := tmp_path / "chip.yaml").write_text(
            f"extends: {round_hardware('switch')}\nchip: {{{chip}}}\ninterconnect: {{{links}}}"
        )
        return hlosim.simulate(module, path, **options)

    return simulate


def straight(body, before=""):
    return module_of(f"x = {X} parameter(0)\n{body}", before, SCHEDULED)


def test_a_gap_lies_between_kernels_and_dispatch_before_them(run):
    result = run(straight(PRODUCTS), f"{GAP}, dispatch: 3 ms")
    assert (result.compute_seconds, result.idle_seconds) == approx((8e-3, 4e-3))


def test_a_short_step_says_that_it_has_no_dispatch(run):
    def says_so(chip):
        return "dispatch" in topics(run(straight(PRODUCTS), chip))

    assert says_so("")
    assert not says_so("dispatch: 1 ms")
    assert not says_so("launch: 1 s")


def test_given_times_get_nothing_added(run):
    result = run(straight(PRODUCTS), GAP, costs={"dot": "5 ms"})
    assert (result.step_seconds, result.idle_seconds) == (10e-3, 0)


@pytest.mark.parametrize("body", [PRODUCTS, PRODUCTS + SWAP], ids=["one kernel", "fast-forwarded"])
@pytest.mark.parametrize("shortcuts", [True, False])
def test_every_iteration_has_its_gaps(run, body, shortcuts):
    module = looped(body, X, 50, header=SCHEDULED, replicas=2)
    result = run(module, f"{GAP}, {ROUND_TRIP}", folding=shortcuts, fast_forward=shortcuts)
    # An iteration has two products and its counter. A counted loop runs no test.
    assert result.idle_seconds == approx(50 * 3e-3)


def test_the_host_reads_a_condition_that_depends_on_data(run):
    loop = counting_loop(PRODUCTS, X).replace(
        "constant(3)", 'custom-call(), custom_call_target="n"'
    )
    state = f"""first = s32[] parameter(1)
      start = (s32[], {X}) tuple(first, x)
      loop = (s32[], {X}) while(start), condition=loop_test, body=loop_body"""
    module, counts = straight(state, loop), {"loop": 10}
    assert run(module, ROUND_TRIP, trip_counts=counts).idle_seconds == approx(11e-3)
    assert run(module, ROUND_TRIP, trip_counts=counts, costs={"a": "1 ms"}).idle_seconds == 0


def test_a_new_count_for_a_counted_loop_does_not_send_it_to_the_host(run):
    module = looped(PRODUCTS, X, header=SCHEDULED)
    assert run(module, ROUND_TRIP, trip_counts={"loop": 10}).idle_seconds == 0


def test_the_host_reads_a_selector(run):
    branch = f"work {{ x = {X} parameter(0)\n {PRODUCTS} }}"
    body = f"""p = pred[] parameter(1)
      c = {X} conditional(p, x, x), true_computation=work, false_computation=work"""
    result = run(straight(body, branch), ROUND_TRIP)
    assert (result.step_seconds, result.idle_seconds) == approx((5e-3, 1e-3))


@pytest.mark.parametrize(("source", "target", "seconds"), [(HOST, X, 4e-3), (X, HOST, 8e-3)])
def test_host_copies_queue_only_in_one_direction(run, source, target, seconds):
    body = f"""w = {source} parameter(1)
      out = ({HOST}, {X}, u32[]) copy-start(x)
      other = ({target}, {source}, u32[]) copy-start(w)
      a = {HOST} copy-done(out)
      b = {target} copy-done(other)"""
    assert run(straight(body), "host_bandwidth: 1 GB/s").step_seconds == approx(seconds)


def test_a_scanned_layer_s_offloading_hides_behind_its_neighbours():
    def seconds(remat):
        step = MODELS["llama3-8b"] | {
            "mesh": {"fsdp": 16},
            "sequence": 8192,
            "batch": 16,
            "remat": remat,
        }
        return hlosim.simulate(generate(Transformer.model_validate(step)), "v6e:16").step_seconds

    copies = 2 * 32 * (8192 * 4096 * 2) / 28.4e9  # each layer's input, there and back
    assert 0 < seconds({"offload": ["layer_input"]}) - seconds("full") < copies / 10


OVERLAPPED = f"""t = ({X}, {X}) collective-permute-start(x), source_target_pairs={{{{0,1}},{{1,0}}}}
  y = {X} dot(x, x), {DOT}
  d = {X} collective-permute-done(t)"""


def test_a_kernel_drags_on_a_transfer_only_while_it_runs(run):
    module = straight(OVERLAPPED)
    result = run(module, links="kernel_drag: 0.25")
    assert result.step_seconds == approx(4e-3 + 0.25 * 2e-3)
    assert not result.exposed_seconds_by_cause.get("shared link")
    assert run(module, links="kernel_drag: 0.25", costs={"t": "4 ms"}).step_seconds == approx(4e-3)


def test_drag_is_the_same_in_skipped_iterations(run):
    module = looped(OVERLAPPED, X, 100, header=SCHEDULED, replicas=2)
    assert run(module, links="kernel_drag: 0.25").step_seconds == approx(100 * 4.5e-3, rel=1e-4)


@pytest.mark.parametrize(("hardware", "least", "most"), [("1x2", 0.35, 0.47), ("2x1", 0.02, 0.07)])
def test_a_transfer_that_the_network_holds_back_takes_few_cores(hardware, least, most):
    big, square = "f32[50000000]", "bf16[32768,32768]"
    body = f"""x = {big} parameter(0)
      w = {square} parameter(1)
      t = ({big}, {big}) collective-permute-start(x), source_target_pairs={{{{0,1}},{{1,0}}}}
      y = {square} dot(w, w), {DOT}
      d = {big} collective-permute-done(t)"""
    result = hlosim.simulate(module_of(body, "", SCHEDULED), f"h100:{hardware}")
    lost = result.overlap_slowdown_seconds / result.collectives["collective-permute"].seconds
    assert least < lost < most  # a NIC has a ninth of NVLink's bandwidth
