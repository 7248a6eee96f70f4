"""A tool's JSON schema as transformers makes it, and the types that it gives to a call's arguments.

Where transformers refuses a tool, this is more lenient: descriptions are optional, and an unknown type is an object.
"""

from __future__ import annotations

import contextlib
import enum
import inspect
import json
import math
import re
import types
import typing
from typing import Any

from stretch_calls import Function, underlying
from stretch_host import Json, WrongReturnError

SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
TYPES = SCALARS | {list: "array", tuple: "array", dict: "object"}
ARGUMENT = re.compile(r"([ \t]*)(\w+)(?:[ \t]*\([^()]*\))?:(.*)")
CHOICES = re.compile(r"\(choices:(.*)\)$", re.IGNORECASE)
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def one_or_all(names: list[str]) -> Json:
    return names[0] if len(names) == 1 else names


def union_schema(choices: list[Json]) -> Json:
    if len(choices) == 1:
        return choices[0]
    if all(list(choice) == ["type"] and isinstance(choice["type"], str) for choice in choices):
        return {"type": one_or_all(sorted({choice["type"] for choice in choices}))}
    return {"anyOf": choices}


def type_schema(hint: Any, unknown: list[Any]) -> Json:
    """The types that JSON has no word for are added to `unknown`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return {}
    if origin in (typing.Union, types.UnionType):
        schema = union_schema([type_schema(choice, unknown) for choice in arguments if choice is not type(None)])
        return schema | ({"nullable": True} if type(None) in arguments else {})
    if origin is typing.Literal or isinstance(hint, enum.EnumMeta):
        values = list(arguments) if origin else [member.value for member in hint]
        if values and all(type(value) in SCALARS for value in values):
            return {"type": one_or_all(list(dict.fromkeys(SCALARS[type(value)] for value in values))), "enum": values}
    if origin is list and arguments:
        return {"type": "array", "items": type_schema(arguments[0], unknown)}
    if origin is tuple and len(arguments) > 1 and ... not in arguments:
        return {"type": "array", "prefixItems": [type_schema(item, unknown) for item in arguments]}
    if origin is dict and len(arguments) == 2:
        return {"type": "object", "additionalProperties": type_schema(arguments[1], unknown)}
    if (origin or hint) not in TYPES or (origin is tuple and arguments):
        unknown.append(hint)
    return {"type": TYPES.get(origin or hint, "object")}


def section(doc: str, title: str, later_titles: str) -> str | None:
    """Of a docstring in Google's style."""
    _, *rest = re.split(rf"\n\s*{title}:\n", doc, maxsplit=1)
    return re.split(f"(?:{later_titles}):", rest[0])[0] if rest else None


def argument_descriptions(doc: str) -> dict[str, str]:
    """A line that is indented further than an argument's name goes on with its description."""
    descriptions: dict[str, str] = {}
    name = None
    depth = math.inf
    for line in (section(doc, "Args", "Returns|Raises") or "").split("\n"):
        entry = ARGUMENT.match(line)
        if entry and len(entry[1]) <= depth:
            name = entry[2]
            depth = len(entry[1])
            descriptions[name] = entry[3].strip()
        elif name:
            descriptions[name] = f"{descriptions[name]} {line.strip()}".strip()
    return descriptions


def described(schema: Json, description: str | None) -> Json:
    if description and (choices := CHOICES.search(description)):
        with contextlib.suppress(ValueError, TypeError):
            schema["enum"] = [each.strip() if isinstance(each, str) else each for each in json.loads(choices[1])]
            description = description[: choices.start()].strip()
    return schema if description is None else schema | {"description": description}


def schema_of(name: str, tool: Function) -> Json:
    function = underlying(tool)
    doc = (inspect.getdoc(function) or "").strip()
    hints = typing.get_type_hints(function if inspect.isroutine(function) else type(function).__call__)
    descriptions = argument_descriptions(doc)
    # What a partial has bound is not for the model to choose.
    bound = getattr(tool, "keywords", {})
    parameters = [each for each in inspect.signature(tool).parameters.values() if each.name not in bound]
    properties = {}
    for parameter in parameters:
        if parameter.name not in hints:
            raise WrongReturnError(f"the tool {name}() needs a type annotation for `{parameter.name}`")
        properties[parameter.name] = described(type_schema(hints[parameter.name], []), descriptions.get(parameter.name))
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    schema = {
        "name": name,
        "description": re.split("Args:|Returns:|Raises:", doc)[0].strip(),
        "parameters": {"type": "object", "properties": properties} | ({"required": required} if required else {}),
    }
    unknown: list[Any] = []
    returned = type_schema(hints.get("return", object), unknown)
    words = section(doc, "Returns", "Raises")
    if not unknown:
        schema["return"] = returned if words is None else returned | {"description": words.strip()}
    return {"type": "function", "function": schema}


def type_names(schema: Json) -> list[str]:
    own = schema.get("type", [])
    of_choices = [name for choice in schema.get("anyOf", []) for name in type_names(choice)]
    return ([own] if isinstance(own, str) else own) + of_choices + (["null"] if schema.get("nullable") else [])


def read_as(name: str, text: str) -> Any:
    """Raises if `text` is no value of the type with this name."""
    if name == "boolean":
        return BOOLEANS[text.strip().lower()]
    if name == "null":
        return {"null": None, "None": None}[text.strip()]
    if name in ("array", "object"):
        value = json.loads(text)
        return {TYPES[type(value)]: value}[name]
    with contextlib.suppress(ValueError):
        return int(text)
    number = float(text)
    if not math.isfinite(number) or (name == "integer" and not number.is_integer()):
        raise ValueError(text)
    return int(number) if number.is_integer() and (name == "integer" or "." not in text) else number


def typed(value: Any, names: list[str]) -> Any:
    """As in TRL, "7" becomes 7 for a parameter that takes an integer and no string."""
    if isinstance(value, list) and "array" not in names:
        return [typed(item, names) if isinstance(item, str) else item for item in value]
    if isinstance(value, str) and "string" not in names:
        for name in names:
            with contextlib.suppress(ValueError, KeyError):
                return read_as(name, value)
    return value


def typed_arguments(text: str, schema: Json) -> dict[str, Any]:
    """`schema` is None for a tool that does not exist."""
    properties = schema["function"]["parameters"]["properties"] if schema else {}
    return {name: typed(value, type_names(properties.get(name, {}))) for name, value in json.loads(text).items()}
