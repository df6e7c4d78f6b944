"""The JSON Schema of a file of models' settings, which follows from the types of the options."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from firetower.contract.settings.options import EDITABLE_OPTIONS, Options
from firetower.contract.settings.retention import Retention

_NULL = {"type": "null"}


class _AsWritten(GenerateJsonSchema):
    """Also takes the short forms that validators expand, which pydantic's own schema refuses."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        expanded = super().function_before_schema(schema)
        if expanded.get("type") == "array":
            return {"anyOf": [expanded, expanded["items"]]}
        if expanded.get("type") == "string" and "pattern" not in expanded:
            return expanded | {"type": ["string", "number", "boolean"]}
        return expanded

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string", "pattern": "[A-Za-z:]", "examples": ["90d", "12h"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().default_schema(schema)
        if found.get("default") in (None, [], {}):
            found.pop("default", None)
        return found


def settings_schema() -> dict[str, Any]:
    options = Options.model_json_schema(schema_generator=_AsWritten)
    kept = Retention.model_json_schema(schema_generator=_AsWritten)["properties"]
    properties = {name: _option(name, own) for name, own in options["properties"].items()}
    versions = _by_name("Version", "By version: options that replace the model's")
    shared = {name: {"$ref": f"#/$defs/Version/properties/{name}"} for name in properties}
    return {
        "$schema": _AsWritten.schema_dialect,
        "title": "Firetower: the settings of models",
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            "models": _by_name("Model", "By model: the settings of its versions that are in use"),
        },
        "required": ["models"],
        "additionalProperties": False,
        "$defs": {
            "Model": _entry(shared | kept | {"versions": versions}),
            "Version": _entry(properties),
            **options["$defs"],
        },
    }


def _option(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Null returns any option to its default."""
    notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    if name not in EDITABLE_OPTIONS:
        notes["description"] += ". Fixed when a version is registered"
    forms = schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]
    return notes | {"anyOf": [*(form for form in forms if form != _NULL), _NULL]}


def _entry(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _by_name(definition: str, description: str) -> dict[str, Any]:
    entry = {"$ref": f"#/$defs/{definition}"}
    return {"description": description, "type": ["object", "null"], "additionalProperties": entry}
