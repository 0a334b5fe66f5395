"""One simulation of a scenario."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers.delivery import LocalInputs
from hlosim.scenarios.running.jobs import Failure, Job
from hlosim.scenarios.settings.captures import is_finished_capture, stored_capture
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.workloads.loading import Workloads, flags_of
from hlosim.scenarios.workloads.programs import SharedProgram
from hlosim.sim.costs.overrides import Overrides
from hlosim.sim.simulation import Options

if TYPE_CHECKING:
    from hlosim.scenarios.running.batches import Batch
    from hlosim.scenarios.running.workers import Outcome


def task_of(scenario: Scenario, workloads: Workloads) -> tuple[SharedProgram, Job]:
    settings, workload = scenario.settings, scenario.settings.workload
    options = Options(
        schedule=settings.schedule,
        max_prefetch=settings.max_prefetch,
        overrides=Overrides(workload.trip_counts, workload.branches, workload.costs),
        measured_seconds=workloads.measured_seconds(scenario),
        compiler_cycles=settings.compiler_cycles,
        folding=settings.folding,
        fast_forward=settings.fast_forward,
        compiler=settings.compiler,
        flags=flags_of(scenario),
    )
    shared, hardware = workloads.shared_program(scenario), workloads.hardware(scenario)
    if is_finished_capture(scenario) and (stored := stored_capture(scenario)):
        return shared, Job(scenario.passes, hardware, options, compiled_by=stored.compiler_version)
    if hardware and is_finished_capture(scenario):
        from hlosim.scenarios.compilers.installed import compiler_version
        from hlosim.scenarios.compilers.topologies import topology_of

        inherited = LocalInputs.read({}).flags(topology_of(hardware).platform)
        options = replace(options, flags=inherited | dict(options.flags))
        version = compiler_version(hardware)
        return shared, Job(scenario.passes, hardware, options, compiled_by=version)
    return shared, Job(scenario.passes, hardware, options)


def run_each(
    scenarios: Sequence[Scenario], workloads: Workloads, batch: "Batch", notes: list[str]
) -> list["Outcome"]:
    """Simulate each scenario. A `jax` workload that does not compile fails only its own points."""
    tasks, outcomes = {}, dict[int, "Outcome"]()
    for number, scenario in enumerate(scenarios):
        try:
            tasks[number] = task_of(scenario, workloads)
        except HlosimError as error:
            outcomes[number] = Failure(str(error))
            if not scenario.settings.workload.jax or len(outcomes) == len(scenarios):
                raise
    outcomes |= zip(tasks, batch.run(list(tasks.values()), notes), strict=True)
    return [outcomes[number] for number in range(len(scenarios))]
