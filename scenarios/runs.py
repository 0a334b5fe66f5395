"""One simulation of a scenario."""

from hlosim.hlo.analysis.devices import set_device_counts
from hlosim.hlo.ir import Module
from hlosim.hlo.text.files import load_module
from hlosim.hlo.units import bytes_text, seconds_text
from hlosim.scenarios.jobs import Job
from hlosim.scenarios.scenario import Budget, Scenario
from hlosim.sim.overrides import Overrides
from hlosim.sim.profiles import read_profile
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options


def load_workload(scenario: Scenario, given: Module | None = None) -> Module:
    """A `given` module stands for the workload's file."""
    workload = scenario.settings.workload
    path = workload.hlo if workload.hlo == "-" else scenario.folder / workload.hlo
    module = given.clone() if given else load_module(path)
    set_device_counts(module, workload.replicas, workload.partitions)
    return module


def job_of(scenario: Scenario, module: Module) -> Job:
    """`module` is the scenario's workload, which a sweep loads only once."""
    settings, workload = scenario.settings, scenario.settings.workload
    options = Options(
        settings.schedule,
        settings.max_prefetch,
        Overrides(workload.trip_counts, workload.branches, workload.costs),
        read_profile(scenario.folder / workload.profile, module) if workload.profile else {},
        settings.compiler_cycles,
        settings.folding,
        settings.fast_forward,
    )
    return Job(scenario.passes, scenario.hardware, options)


def run_scenario(scenario: Scenario, module: Module) -> Result:
    return job_of(scenario, module).run(module)


def over_budget(result: Result, budget: Budget) -> list[str]:
    """A sentence for each limit that the result exceeds."""
    checks = (
        ("Step time", result.step_seconds, budget.step_time, seconds_text),
        ("Peak memory", result.peak_memory_bytes, budget.peak_memory, bytes_text),
    )
    return [
        f"{what} is {text(value)}, over the budget of {text(limit)}."
        for what, value, limit, text in checks
        if limit is not None and value > limit
    ]
