"""A flag for each of a model's options, derived from `Options`."""

import inspect
from collections.abc import Callable, Collection, Mapping
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import typer

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.metrics import Costs
from firetower.contract.settings.options import Options

Command = TypeVar("Command", bound=Callable[..., None])


def _shapes(annotation: Any) -> dict[Any, Any]:
    """The kinds of value that a field takes, such as `list` and `dict`, each with its arguments."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _shapes(arguments[0])
    if origin in (Union, UnionType):
        return {shape: of for argument in arguments for shape, of in _shapes(argument).items()}
    if annotation is Costs:
        return {dict: (str, str)}
    return {origin or annotation: arguments}


def _lists_records(shapes: Mapping[Any, Any]) -> bool:
    return list in shapes and hasattr(shapes[list][0], "model_fields")


def _parameter(name: str) -> inspect.Parameter:
    field = Options.model_fields[name]
    shapes = _shapes(field.annotation)
    kind: Any = str | None
    metavar: str | None = "VALUE"
    if field.annotation is bool:
        kind, metavar = bool | None, None
    elif _lists_records(shapes):
        kind, metavar = list[str] | None, "YAML"
    elif list in shapes or dict in shapes:
        kind, metavar = list[str] | None, "A,B" if list in shapes else "A,B or A=B"
    flag = typer.Option(
        f"--{name.replace('_', '-')}",
        metavar=metavar,
        help=f"{field.description}.",
        rich_help_panel="The model's options",
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, flag]
    )


def option_flags(names: Collection[str] = Options.model_fields) -> Callable[[Command], Command]:
    """Replace a command's `**flags` with a flag for each of the named options."""

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[:-1]
        parameters = own + [_parameter(name) for name in Options.model_fields if name in names]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def options_from(flags: Mapping[str, Any]) -> dict[str, Any]:
    """
    >>> options_from({"features": ["a,b", "c"], "groups": ["sex", "age=25,45"], "label": None})
    {'features': ['a', 'b', 'c'], 'groups': {'sex': None, 'age': ['25', '45']}}
    """
    return {
        name: _collection(name, value) if isinstance(value, list) else value
        for name, value in flags.items()
        if value is not None
    }


def _collection(name: str, texts: list[str]) -> Any:
    shapes = _shapes(Options.model_fields[name].annotation)
    if _lists_records(shapes):
        given = [_yaml(text) for text in texts if text]
        return [item for each in given for item in (each if isinstance(each, list) else [each])]
    if dict not in shapes:
        return [item for text in texts for item in _items(text)]
    if str in shapes and len(texts) == 1 and "=" not in texts[0] and texts[0][:1] != "{":
        return texts[0]
    one_value = bool(_shapes(shapes[dict][1]).keys() & {str, float, bool})
    mapping: dict[Any, Any] = {}
    for text in texts:
        if text.startswith("{"):
            mapping |= _yaml(text)
        elif "=" not in text:
            mapping |= dict.fromkeys(_items(text))
        elif one_value:
            mapping |= dict(pair.rpartition("=")[::2] for pair in _items(text))
        else:
            key, _, value = text.partition("=")
            mapping[key] = [*(mapping.get(key) or []), *_items(value)]
    return mapping


def _items(text: str) -> list[Any]:
    return list(_yaml(text)) if text.startswith("[") else [part.strip() for part in text.split(",")]


def _yaml(text: str) -> Any:
    from firetower.contract.settings.option_files import parse_options_text

    try:
        return parse_options_text(f"value: {text}")["value"]
    except InvalidInputError:
        raise InvalidInputError(f"{text!r} starts like YAML, but is not valid YAML.") from None
