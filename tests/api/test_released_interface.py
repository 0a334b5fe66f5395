"""What a program written against a release may rely on: the names that its user docs show."""

import dataclasses
import inspect
import json

import pytest
import typer.main

import hlosim
from hlosim.cli import app
from support import SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"
PLAN = SAMPLES / "plan-format-1.yaml"
RELEASED = json.loads((SAMPLES / "interface-0.1.0.json").read_text())
TIMINGS = "collective,size_bytes,seconds,gpus\nall-reduce,1e6,3e-5,8\nall-reduce,1e9,5e-3,8\n"
COMMANDS = {
    "run": ["run", MODULE, "--hardware", "h100", "--advise", "--compiler=estimate", "--json"],
    "sweep": ["sweep", MODULE, "--over", "hardware=h100,v5e", "--json"],
    "plan": ["plan", PLAN, "--jobs", "1", "--json"],
    "diff": ["diff", MODULE, MODULE, "--pass", "all-gather-cse", "--json"],
    "inspect": ["inspect", MODULE, "--json"],
    "calibrate": ["calibrate", "timings.csv", "--json"],
}


def key_paths(value, path=""):
    """Such as `points[].memory.peak_at`."""
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        below = (key_paths(item, f"{path}.{key}".lstrip(".")) for key, item in value.items())
        return {path}.union(*below)
    return {path}


def file_keys(schema):
    paths = (path.split(".") for path in key_paths(schema))
    return {parts[-1] for parts in paths if parts[-2:-1] == ["properties"]}


def flags():
    return {
        f"{name} {flag}"
        for name, command in typer.main.get_command(app).commands.items()
        for each in command.params
        for flag in (*each.opts, *each.secondary_opts)
        if flag.startswith("-")
    }


def arguments():
    """One that may be given by position keeps its position."""
    return {
        f"{name}({each.name}{'' if each.kind is each.KEYWORD_ONLY else f' at {place}'})"
        for name in hlosim.__all__
        if inspect.isfunction(function := getattr(hlosim, name))
        for place, each in enumerate(inspect.signature(function).parameters.values())
    }


def result_fields():
    return {each.name for each in dataclasses.fields(hlosim.simulate(hlosim.load(MODULE)))}


PARTS = {
    "names": lambda: hlosim.__all__,
    "arguments": arguments,
    "flags": flags,
    "result fields": result_fields,
    "sweep columns": lambda: hlosim.sweep(MODULE).columns,
    "plan columns": lambda: hlosim.plan(PLAN, jobs=1).columns,
}


@pytest.mark.parametrize("part", PARTS)
def test_nothing_that_was_released_is_gone(part):
    assert set(RELEASED[part]) - set(PARTS[part]()) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_released_json_key_is_still_there(cli, tmp_path, command):
    (tmp_path / "timings.csv").write_text(TIMINGS)
    printed = json.loads(cli(*COMMANDS[command]).out)
    assert set(RELEASED[f"{command} keys"]) - key_paths(printed) == set()


@pytest.mark.parametrize("kind", ["scenario", "hardware"])
def test_every_released_key_of_a_file_is_still_known(cli, kind):
    schema = json.loads(cli("schema", kind).out)
    assert set(RELEASED[f"{kind} keys"]) - file_keys(schema) == set()
