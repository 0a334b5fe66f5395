"""What a plain run may load. Imports are most of the time that a small module takes."""

import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest

import hlosim
from hlosim.hlo.passes import PASSES

MODULE = """HloModule m, replica_count=8
add { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }
ENTRY main { x = f32[512] parameter(0)\n ROOT y = f32[512] all-reduce(x), to_apply=add }"""

LIBRARIES = {
    *("numpy", "simpy", "ruamel", "_ruamel_yaml", "rich", "typer", "shellingham", "annotated_doc"),
    *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
}
SLOW_STANDARD_MODULES = {"asyncio", "concurrent", "multiprocessing", "ssl"}


@pytest.fixture(
    scope="module",
    params=["hlosim.run(sys.argv[2], 'v5e')", "hlosim.cli.app(standalone_mode=False)"],
)
def loaded(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("plain") / "module.hlo"
    file.write_text(MODULE)
    code = (
        "import sys; before = set(sys.modules); import hlosim.cli; "
        f"{request.param}; print(*set(sys.modules) - before)"
    )
    line = [sys.executable, "-c", code, "run", file, "--hardware", "v5e"]
    names = set(subprocess.check_output(line, text=True).splitlines()[-1].split())
    assert hlosim.Result.__module__ in names
    return names


def test_a_plain_run_loads_only_the_libraries_that_it_calls(loaded):
    packages = {name.partition(".")[0] for name in loaded}
    # What is installed by no distribution is Python's own, or made by an extension as it loads.
    installed = packages & packages_distributions().keys()
    assert installed - LIBRARIES - {"hlosim"} == set()
    assert packages & SLOW_STANDARD_MODULES == set()


def test_a_plain_run_loads_no_other_commands_answer(loaded):
    others = ("Calibrated", "Captured", "Difference", "Inspection", "Tuning", "Validation")
    assert {getattr(hlosim, name).__module__ for name in others} & loaded == set()


def test_a_plain_run_loads_no_other_backend_and_no_pass_that_it_does_not_run(loaded):
    assert "hlosim.schedules.tpu.backend" in loaded
    assert {"hlosim.schedules.gpu.backend", PASSES["simplify"].__module__} & loaded == set()


def test_each_pass_is_listed_under_its_own_name():
    assert [each.name for each in PASSES.values()] == list(PASSES)


@pytest.mark.parametrize("hardware", ["h100:1x8", "v5p:2x2x2"])
def test_a_generated_model_does_not_wait_for_ml_dtypes(hardware, tmp_path):
    file = tmp_path / "model.yaml"
    file.write_text(
        "workload: {transformer: {model: llama3-8b, layers: 2, sequence: 128, batch: 8, "
        "mesh: {pp: 2, fsdp: 2, tp: 2}}}"
    )
    code = "import sys, hlosim; hlosim.run(*sys.argv[1:]); print('ml_dtypes' in sys.modules)"
    line = [sys.executable, "-c", code, file, hardware]
    assert subprocess.check_output(line, text=True).strip() == "False"
