"""JSON Schemas of scenario and hardware files, for editors. Reading a file checks more."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from hlosim.hlo.passes import PASSES
from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.settings.scenario import Settings
from hlosim.scenarios.settings.sources import SCENARIO_FORMAT
from hlosim.sim.hardware.schema import Hardware

_TEXT = {"type": "string"}


class _AsPeopleWrite(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """Allow a field's short forms, such as `80 GiB` for a number or one value for a list."""
        full, short = super().function_before_schema(schema), ["string", "number", "array"]
        if "properties" in full:  # these must stay beside the model's ban on other keys
            return full | {"type": ["object", *short]}
        return {"anyOf": [full, {"type": short}]}

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False  # `extends` or `model` may give it


def schema(kind: str) -> dict[str, Any]:
    makers: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
        "scenario": _scenario,
        "hardware": partial(_of, Hardware),
    }
    if kind not in makers:
        raise SettingError(f"there is no schema for `{kind}`. {suggest(kind, makers)}")
    definitions: dict[str, Any] = {}
    content = makers[kind](definitions)
    return {
        "$schema": _AsPeopleWrite.schema_dialect,
        **content,
        "title": f"hlosim {kind}",
        "$defs": definitions,
    }


def _of(model: type[BaseModel], definitions: dict[str, Any]) -> dict[str, Any]:
    content = model.model_json_schema(schema_generator=_AsPeopleWrite)
    definitions |= content.pop("$defs", {})
    return content


def _scenario(definitions: dict[str, Any]) -> dict[str, Any]:
    content = _of(Settings, definitions)
    definitions["Workload"]["properties"]["transformer"] = _of(Transformer, definitions)
    options = {
        name: {"anyOf": [_of(kind, definitions), {"type": "null"}]} for name, kind in PASSES.items()
    }
    one_pass = {
        "anyOf": [
            _TEXT | {"pattern": f"^({'|'.join(PASSES)})(:|$)"},
            {"type": "object", "properties": options, "additionalProperties": False},
        ]
    }
    content["properties"] |= {
        "format": {"type": "integer", "minimum": 1, "maximum": SCENARIO_FORMAT},
        "name": _TEXT,
        "description": _TEXT,
        "hardware": {"anyOf": [_TEXT, _of(Hardware, definitions)]},
        "passes": {"anyOf": [{"type": "array", "items": one_pass}, one_pass]},
        "sweep": {"type": "object"},
    }
    return content | {"required": ["workload"]}
