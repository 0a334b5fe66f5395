import gc

import pytest

import hlosim
from hlosim.hlo.ir import Instruction
from hlosim.hlo.support.gc import collector_paused
from hlosim.scenarios.running.jobs import Failure, Job, run_point
from hlosim.scenarios.workloads.programs import ModuleCache
from hlosim.sim.calibration.fitting import with_figures
from hlosim.sim.costs.overrides import GivenCost, Overrides
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options
from small_transformers import LLAMA, spec_of


def job_on(preset: str) -> Job:
    return Job((), load_hardware(preset), Options())


def test_a_point_verifies_a_module_of_the_user():
    module = hlosim.parse("x = f32[8] parameter(0)\ny = f32[9] negate(x)")
    outcome = run_point(module, job_on("v5e"))
    assert isinstance(outcome, Failure)
    assert "its operands give f32[8]" in outcome.message


@pytest.mark.parametrize("mesh", [{"fsdp": 4}, {"pp": 2, "fsdp": 2}])
@pytest.mark.parametrize("preset", ["h100", "v5p"])
def test_a_point_frees_its_scheduled_module_without_the_collector(preset, mesh):
    def instructions() -> int:
        return sum(type(each) is Instruction for each in gc.get_objects())

    spec = spec_of(LLAMA, layers=4, mesh=mesh)
    module = ModuleCache().transformed(spec, ())
    run_point(module, job_on(preset))  # so that what caches hold is counted before too
    gc.collect()
    with collector_paused():
        before = instructions()
        assert isinstance(run_point(module, job_on(preset)), Result)
        assert instructions() == before


@pytest.mark.parametrize("preset", ["h100", "v5p"])
def test_points_that_share_kernels_give_what_each_gives_alone(preset):
    cache, spec = ModuleCache(), spec_of(LLAMA, layers=2, mesh={"fsdp": 4})
    combining = {"xla_gpu_all_gather_combine_threshold_bytes": 0, "xla_unheard_of": 1}
    given_cost = Overrides(costs={"multiply": GivenCost(time=1e-3)})
    steps = set()
    for options in (Options(), Options(flags=combining), Options(overrides=given_cost)):
        for efficiency in (0.2, 0.4, 0.6):
            hardware = with_figures(load_hardware(preset), {"interconnect.efficiency": efficiency})
            job = Job((), hardware, options)
            shared, alone = run_point(spec, job, cache), run_point(spec, job)
            assert shared.to_dict() == alone.to_dict()
            steps.add(shared.step_seconds)
    assert len(steps) >= 6


def test_a_module_that_is_malformed_fails_at_every_point():
    module, cache = hlosim.parse("x = f32[8] parameter(0)\ny = f32[9] negate(x)"), ModuleCache()
    assert all(isinstance(run_point(module, job_on("v5e"), cache), Failure) for _ in range(2))


def test_editing_the_module_of_a_run_changes_no_later_run():
    model = {"model": "llama3-8b", "layers": 1, "sequence": 128, "batch": 1, "task": "prefill"}
    scenario = {"workload": {"transformer": model}, "hardware": "v5p:1"}
    first = hlosim.run(scenario)
    first.program.entry.root = first.program.entry.parameters[0]
    assert str(hlosim.run(scenario).program) != str(first.program)
