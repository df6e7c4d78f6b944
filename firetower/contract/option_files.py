"""Options kept in a YAML or JSON file."""

import re
from typing import Any

import yaml

from firetower.contract.errors import InvalidInputError, TooLargeError

_LONGEST_TEXT = 2**20
_DEEPEST_NESTING = 20


class _Loader(yaml.SafeLoader):
    """Reads plain values as JSON does.

    YAML 1.1 would turn the classes `yes`, `NO` and `007` into other values.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML's own declaration

    def fetch_more_tokens(self) -> None:
        # The scanner's time grows with the square of the depth.
        if self.flow_level + len(self.indents) > _DEEPEST_NESTING:
            raise yaml.YAMLError(f"values are nested more than {_DEEPEST_NESTING} deep")
        super().fetch_more_tokens()

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            # A few nested aliases expand to billions of values.
            raise yaml.YAMLError("write the value out instead of an alias, and quote a leading *")
        return super().compose_node(parent, index)


for _tag, _pattern in {
    "null": r"null|~|",
    "bool": r"true|false|True|False",
    "int": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d*)\.(0|\d*[1-9])",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_options_text(text: str | bytes) -> dict[str, Any]:
    """
    >>> parse_options_text("{positive: yes, threshold: 0.3, groups: [sex]}")
    {'positive': 'yes', 'threshold': 0.3, 'groups': ['sex']}
    """
    if len(text) > _LONGEST_TEXT:
        raise TooLargeError("The options are longer than 1 MiB. Is this the right file?")
    try:
        options = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidInputError(f"The options are not valid YAML or JSON: {error}") from None
    if not isinstance(options, dict | None):
        raise InvalidInputError("The options must be pairs of name and value, such as `label: y`.")
    return {str(name): value for name, value in (options or {}).items()}
