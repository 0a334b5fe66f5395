"""What ships with hlosim, for `hlosim list`."""

from itertools import starmap

from pydantic.fields import FieldInfo

from hlosim.hlo.passes import PASSES
from hlosim.hlo.support.units import bytes_text, flops_text
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.text import value_text
from hlosim.scenarios.settings.sources import bundled_names, load_scenario
from hlosim.sim.hardware.files import load_hardware, preset_names


def catalogue(in_full: bool) -> Summary:
    scenarios = [[name, load_scenario(name).name] for name in bundled_names()]
    title, first = "Bundled with hlosim", "To try a scenario: hlosim sweep threshold-tpu"
    tables = [Table(["Scenario", "What it shows"], scenarios)]
    if not in_full:
        hardware = f"Hardware, for --hardware: {', '.join(preset_names())}."
        return Summary(
            title, [first, hardware, f"Passes, for --pass: {', '.join(PASSES)}."], tables
        )
    presets = [
        [
            preset.name,
            preset.description,
            f"{flops_text(preset.chip.matmul.bf16)}/s",
            bytes_text(preset.chip.memory),
        ]
        for preset in map(load_hardware, preset_names())
    ]
    passes = [
        [name, kind.__doc__ or "", ", ".join(starmap(_option, kind.model_fields.items()))]
        for name, kind in PASSES.items()
    ]
    tables += [
        Table(["Hardware", "What it is", "bf16 peak", "HBM"], presets),
        Table(["Pass", "What it does", "Options"], passes),
    ]
    return Summary(title, [first], tables)


def _option(name: str, field: FieldInfo) -> str:
    return f"{name} ({'unset' if field.default is None else value_text(field.default)})"
