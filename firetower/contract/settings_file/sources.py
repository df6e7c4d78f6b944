"""One model's options, from a file of its own or from a file of several models."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.option_files import parse_options_text
from firetower.contract.settings.options import INHERITED_OPTIONS, Options
from firetower.contract.settings_file.reading import SettingsFile

OptionSource = Mapping[str, Any] | str | os.PathLike[str]


def read_options_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InvalidInputError(f"Cannot read the options in {path}: {error.strerror}.") from None


def gather_options(
    source: OptionSource | None,
    overrides: Mapping[str, Any],
    model: str | None = None,
    version: str | int | None = None,
) -> dict[str, Any]:
    """Options from a mapping or a YAML file, under those that were given one by one.

    In a file of models' settings, `FILE#MODEL` or `FILE#MODEL@VERSION` chooses one.
    """
    if source is None or isinstance(source, Mapping):
        return {**options_in(source or {}, "", model, version), **overrides}
    path, chosen = os.fspath(source), ""
    if "#" in path and not Path(path).expanduser().exists():
        path, _, chosen = path.rpartition("#")
    text, (name, _, own) = read_options_file(path), chosen.partition("@")
    document = parse_options_text(text)
    if chosen and "models" not in document:
        raise InvalidInputError(f"{path} holds one model's options, so leave out #{chosen}.")
    try:
        return {**options_in(document, text, name or model, own or version), **overrides}
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None


def options_in(
    document: Mapping[str, Any], text: str | bytes, model: str | None, version: str | int | None
) -> dict[str, Any]:
    if "models" not in document:
        return dict(document)
    models = SettingsFile(document, text).models
    if model is None and len(models) == 1:
        (model,) = models
    if model not in models:
        names = ", ".join(list(models)[:20]) or "none"
        problem = "Say which model" if model is None else f"The file has no model {model!r}"
        raise InvalidInputError(f"{problem}: its models are {names}. FILE#MODEL chooses one.")
    entry, own = models[model], None if version is None else str(version)
    # Null asks for the default, where an option that is left out would be inherited.
    named = [name for name in INHERITED_OPTIONS if name in entry.written_for(own)]
    return {name: getattr(Options(), name) for name in named} | entry.options_for(own)
