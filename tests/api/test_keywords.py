"""The typed keywords, the fields of a scenario and the flags all follow the table of options."""

import inspect

import pytest
import typer.main

import hlosim
from hlosim.cli import app
from hlosim.scenarios.settings.options import OPTIONS
from hlosim.scenarios.settings.scenario import Settings, Workload


@pytest.mark.parametrize(
    "name", ["run", "diff", "inspect", "sweep", "plan", "tune", "reorder", "validate"]
)
def test_a_function_takes_the_options_of_its_command(name):
    flags = {flag.name for flag in typer.main.get_command(app).commands[name].params}
    parameters = inspect.signature(getattr(hlosim, name)).parameters
    keywords = {key for key, given in parameters.items() if given.default is None} - {"resume"}
    # `validate` needs its profile, so that is no option there.
    assert keywords == flags & OPTIONS.keys() - ({"profile"} if name == "validate" else set())


def test_every_option_with_a_key_is_a_field_of_a_scenario():
    fields = {*Settings.model_fields, *(f"workload.{name}" for name in Workload.model_fields)}
    assert {option.key for option in OPTIONS.values()} - fields == {None, "hardware", "passes"}
