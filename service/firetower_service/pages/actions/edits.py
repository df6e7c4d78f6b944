"""What the forms for settings and for rules share: values as text, the preview, and saving."""

import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.option_files import parse_yaml
from firetower.contract.settings_file.writing import plain_options, yaml_text
from firetower_service.pages.page_context import PageContext
from firetower_service.runtime import Runtime


class Difference(NamedTuple):
    """Both sides as text, which is empty for a default or for nothing."""

    name: str
    before: str
    after: str


def as_text(value: Any) -> str:
    """As a settings file has it after the option's name.

    >>> as_text(None), as_text(0.5), as_text(["a", "no"]), as_text({"a": {"b": 1}})
    ('', '0.5', "[a, 'no']", 'a:\\n  b: 1')
    """
    if value is None:
        return ""
    return textwrap.dedent(yaml_text({"_": value}).removeprefix("_:")).strip()


def from_text(name: str, text: str) -> Any:
    try:
        return parse_yaml(text)
    except InvalidInputError as error:
        raise InvalidInputError(f"{name}: {error}") from None


def present_options(context: PageContext) -> dict[str, Any]:
    return plain_options(context.info.columns.options)


def previewed(
    runtime: Runtime, context: PageContext, changes: Mapping[str, Any], correct_history: bool
) -> dict[str, Any]:
    """The options as the edit would leave them. It refuses whatever saving would."""
    preview, version = runtime.store.registry.preview_edit, context.info.version
    return plain_options(preview(context.model, version, changes, correct_history=correct_history))


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Difference]:
    return [
        Difference(name, as_text(before.get(name)), as_text(after.get(name)))
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
