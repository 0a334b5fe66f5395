"""The three schedules of a pipeline: their gradients, their bubbles and their memory."""

import pytest

import hlosim
import xla
from hlosim.reports.summaries.runs import summarise_run
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.result import Result
from small_transformers import (
    ALTERNATING,
    DENSE_FIRST,
    TINY,
    assert_gradients_of_one_device,
    named,
)
from support import round_hardware, topics

SCHEDULES = ["gpipe", "1f1b", "interleaved"]
ONE_F, INTERLEAVED = {"pipeline": "1f1b"}, {"pipeline": "interleaved"}
FOUR = TINY | {"layers": 4}
LLAMA = {"sequence": 4096, "batch": 32, "remat": "none", "mesh": {"pp": 8}, "microbatches": 32}


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        # Slots are used again, and 3 does not divide the sequence.
        (TINY | {"layers": 3, "batch": 9}, ONE_F | {"mesh": {"pp": 3}, "remat": "none"}),
        # There are so few microbatches that filler has one slot to share.
        (FOUR, ONE_F | {"mesh": {"pp": 4}}),
        (TINY | {"layers": 6, "batch": 3}, INTERLEAVED | {"mesh": {"pp": 3}}),
        (TINY | {"layers": 6, "batch": 6}, INTERLEAVED | {"mesh": {"pp": 3}}),
        (TINY | {"layers": 6}, INTERLEAVED | {"mesh": {"pp": 2}, "virtual_stages": 3}),
        (
            FOUR | {"tied_embeddings": True},
            ONE_F | {"mesh": {"pp": 2}, "loop": "unrolled", "accumulation": 2, "loss_chunks": 2},
        ),
        (
            FOUR,
            INTERLEAVED
            | {"mesh": {"pp": 2, "tp": 2}, "sequence_parallel": True, "microbatches": 2},
        ),
        (
            TINY | {"layers": 2},
            ONE_F
            | {"mesh": {"pp": 2, "fsdp": 2}, "devices": "replicas", "gathers": "dus"}
            | {"remat": {"offload": ["layer_input"]}},
        ),
        (DENSE_FIRST, INTERLEAVED | {"mesh": {"pp": 2}}),
        (ALTERNATING, INTERLEAVED | {"mesh": {"pp": 2}}),
    ],
)
def test_every_schedule_gives_the_gradients_of_one_device(model, changes):
    assert_gradients_of_one_device(model, changes)


@pytest.mark.parametrize(
    ("changes", "laps"),
    [({}, 1), (ONE_F, 1), (INTERLEAVED, 2), (INTERLEAVED | {"virtual_stages": 4}, 4)],
)
def test_the_bubble_is_its_closed_form(changes, laps):
    """The useful time is that of the same layers, on the same tokens, with no pipeline."""
    hardware = round_hardware("torus")
    result = hlosim.simulate(generate(named("llama3-8b", **LLAMA, **changes)), hardware)
    alone = hlosim.simulate(generate(named("llama3-8b", **LLAMA | {"mesh": {}})), hardware)
    logits = 6 * 32 * 4096 * 4096 * 128256 / 1e12
    useful = (alone.compute_seconds - logits) / 8
    assert result.bubble_seconds == pytest.approx(useful * 7 / 32 / laps, 1e-6)
    assert result.compute_seconds - result.bubble_seconds == pytest.approx(
        alone.compute_seconds / 8, 1e-6
    )
    assert alone.bubble_seconds == 0


@pytest.mark.parametrize("hardware", ["h100", "v5p"])
def test_1f1b_needs_under_60_percent_of_gpipes_memory(hardware):
    specs = [named("llama3-8b", **LLAMA, pipeline=each) for each in SCHEDULES]
    results = [hlosim.simulate(generate(each), hardware) for each in specs]
    gpipe, one_f, interleaved = results
    assert one_f.peak_memory_bytes < 0.6 * gpipe.peak_memory_bytes
    assert one_f.step_seconds == pytest.approx(gpipe.step_seconds, 0.06)
    assert interleaved.step_seconds < one_f.step_seconds
    for spec, result in zip(specs, results, strict=True):
        assert spec.least_bytes() <= result.peak_memory_bytes
        assert not {"branch", "long loop"} & topics(result)


@pytest.mark.parametrize(("microbatches", "held", "mebibytes"), [(8, 9, 128), (32, 15, 896)])
def test_the_result_says_how_much_less_stages_out_of_step_would_hold(microbatches, held, mebibytes):
    """A microbatch leaves the inputs of four layers, each 4096 x 4096 in bf16: 128 MiB."""
    step = {"remat": "full", "batch": microbatches, "microbatches": microbatches}
    module = generate(named("llama3-8b", **LLAMA | ONE_F | step))
    assert any(x.shape.dims == (held, 4, 1, 4096, 4096) for x in module.entry.instructions)
    assert f"each holds {held} microbatches" in " ".join(module.notes)
    assert f"at most 8, which is at least {mebibytes}.0 MiB less" in " ".join(module.notes)


def small(**changes):
    return generate(named("llama3-8b", layers=8, sequence=1024, batch=16, **changes))


@pytest.mark.parametrize("pipeline", SCHEDULES)
def test_the_bubble_survives_passes_and_printing(pipeline):
    module, hardware = small(mesh={"pp": 2, "fsdp": 2}, pipeline=pipeline), round_hardware("torus")
    changed = hlosim.parse(str(hlosim.transform(module, ["unroll:factor=2", "all-gather-cse"])))
    before, after = (hlosim.simulate(each, hardware).bubble_seconds for each in (module, changed))
    assert after == pytest.approx(before, 1e-6)
    assert before > 0


@pytest.mark.parametrize("pipeline", SCHEDULES[1:])
def test_offloaded_activations_wait_on_the_host(pipeline):
    remat = {"offload": ["layer_input"]}
    result = hlosim.simulate(small(mesh={"pp": 4}, pipeline=pipeline, remat=remat), "v5p")
    layers_in_flight = {"1f1b": 7 * 2, "interleaved": 11}[pipeline]
    held = result.memory.peak_bytes_by_space["host"] / (1024 * 4096 * 2)
    assert layers_in_flight <= held <= layers_in_flight + 6


def test_the_bubble_is_reported_and_older_results_open():
    result = hlosim.simulate(small(mesh={"pp": 2}, **ONE_F), "h100")
    assert any("The pipeline's bubble is" in line for line in summarise_run(result).verdict)
    stored = result.to_dict()
    assert Result.from_dict(stored).bubble_seconds == stored.pop("bubble_seconds") > 0
    assert Result.from_dict(stored).bubble_seconds == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"virtual_stages": 3}, "virtual_stages that work are 2 and 4"),
        ({"loop": "unrolled"}, "scan"),
    ],
)
def test_what_cannot_be_interleaved_is_refused(changes, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        small(mesh={"pp": 2}, **INTERLEAVED, **changes)


def test_virtual_stages_that_have_no_effect_are_noted():
    assert "has no effect" in " ".join(small(mesh={"pp": 2}, virtual_stages=2).notes)


@xla.needed
def test_xla_reads_it():
    assert "conditional(" in xla.reprinted(str(small(mesh={"pp": 2, "tp": 2}, **INTERLEAVED)))


@pytest.mark.slow
@xla.needed
def test_the_bubble_survives_the_real_compiler():
    sizes = {"layers": 4, "d_model": 256, "d_ffn": 256, "vocab": 256, "heads": 8, "batch": 4}
    step = {"sequence": 128, "attention": "unfused", "remat": "none", "mesh": {"pp": 2}}
    module = generate(named("llama3-8b", **sizes, **step, **INTERLEAVED))
    estimate, real = (hlosim.simulate(module, "h100", compiler=x) for x in ("estimate", "xla"))
    shares = [x.bubble_seconds / (x.compute_seconds - x.idle_seconds) for x in (estimate, real)]
    assert shares[1] == pytest.approx(shares[0], 0.2)
