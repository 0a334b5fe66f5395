"""When a job's module gets a new order, and the doubts on which it does not."""

import pytest

import hlosim
from hlosim.scenarios.studies.reordering import job
from hlosim.schedules.flags import Flags
from hlosim.schedules.gpu.rematerialisation import counted_bytes, headroom_bytes
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.reordering.orders import NotSearchedError
from support import BUNDLED, DATA, loaded, module_of

CHAIN, HARDWARE = BUNDLED / "regather16.0.hlo.gz", load_hardware("h100:4x4")
SLOP = "xla_gpu_memory_limit_slop_factor"


@pytest.fixture(autouse=True)
def _little_effort(monkeypatch):
    monkeypatch.setattr(job, "_VISITS", (600_000, 200_000, 200_000))


def test_an_order_leaves_rematerialisation_nothing_to_do(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--{SLOP}=5")
    chosen = job.order_for_job(loaded(CHAIN), HARDWARE, None)
    before, after = (
        headroom_bytes(module, HARDWARE.chip.memory, Flags({SLOP: 5}))
        for module in (loaded(CHAIN), chosen.module)
    )
    assert before < 0 <= after


def test_if_rematerialisation_would_rewrite_any_order_the_cure_is_named(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--{SLOP}=0")
    with pytest.raises(NotSearchedError, match="--xla_disable_hlo_passes=rematerialization"):
        job.order_for_job(loaded(CHAIN), HARDWARE, None)
    monkeypatch.setenv("XLA_FLAGS", f"--{SLOP}=0 --xla_disable_hlo_passes=rematerialization")
    assert job.order_for_job(loaded(CHAIN), HARDWARE, None)


def test_rematerialisation_counts_an_update_twice_and_no_argument_or_result():
    lines = """x = f32[1000] parameter(0)
    piece = f32[2] parameter(1)
    at = s32[] parameter(2)
    old = f32[1000] negate(x)
    new = f32[1000] dynamic-update-slice(old, piece, at)
    ROOT result = f32[1000] abs(new)"""
    assert counted_bytes(module_of(lines, header="is_scheduled=true")) == 8000


def test_a_small_gain_is_not_delivered():
    module = loaded(DATA / "corpus/gpu/llama_8b_fsdp8.hlo.gz")
    with pytest.raises(NotSearchedError, match="sure"):
        job.order_for_job(module, load_hardware("b200:1x8"), None)


def test_a_collective_that_the_user_has_placed_is_not_moved():
    pinned = ', frontend_attributes={_scheduling_group_id="1"}'
    lines = str(loaded(CHAIN)).splitlines()
    first = next(n for n, line in enumerate(lines) if " all-gather-done(" in line)
    lines[first] += pinned
    with pytest.raises(NotSearchedError, match="by an annotation"):
        job.order_for_job(hlosim.parse("\n".join(lines)), HARDWARE, None)
