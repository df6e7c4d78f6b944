"""Options kept in a YAML or JSON file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from firetower.contract.errors import InvalidInputError, TooLargeError

Location = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_LONGEST_TEXT = 2**20
_DEEPEST_NESTING = 20
_TEXT_TAG = "tag:yaml.org,2002:str"


class _Loader(yaml.SafeLoader):
    """Reads plain values as JSON does.

    YAML 1.1 would turn the classes `yes`, `NO` and `007` into other values.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML's own declaration

    def fetch_more_tokens(self) -> None:
        # The scanner's time grows with the square of the depth.
        if self.flow_level + len(self.indents) > _DEEPEST_NESTING:
            raise _refusal(f"values are nested more than {_DEEPEST_NESTING} deep", self.get_mark())
        super().fetch_more_tokens()

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            # A few nested aliases expand to billions of values.
            mend = "write the value out instead of an alias, and quote a leading *"
            raise _refusal(mend, event.start_mark)
        if event.tag not in (None, _TEXT_TAG):
            raise _refusal("leave the tag out, or quote a leading !", event.start_mark)
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> str:
        """JSON escapes a rare character as two halves, which PyYAML would leave apart."""
        text = super().construct_scalar(node)
        try:
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise _refusal("an escape is half a character. Remove it", node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys, and silently drop the first."""
        mapping = super().construct_mapping(node, deep)
        seen: dict[Any, yaml.Node] = {}
        for key, _ in node.value:
            # 1 and "1" name the same column, and 1 and 1.0 are the same key to Python.
            for spelling in (key.value, self.construct_object(key)):
                if (first := seen.setdefault(spelling, key)) is not key:
                    raise _refusal(
                        f"{key.value!r} is already given on line {first.start_mark.line + 1}. "
                        "Keep one of the two",
                        key.start_mark,
                    )
        return mapping


for _tag, _pattern in {
    "null": r"null|~|",
    "bool": r"true|false|True|False",
    "int": r"0|-?[1-9]\d{0,17}",
    "float": r"-?(0|[1-9]\d*)\.(0|\d*[1-9])",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: str | bytes) -> Any:
    with _reading(text):
        return yaml.load(text, _Loader)


def parse_options_text(text: str | bytes) -> dict[str, Any]:
    """
    >>> parse_options_text("{positive: yes, threshold: 0.3, groups: [sex]}")
    {'positive': 'yes', 'threshold': 0.3, 'groups': ['sex']}
    """
    options = parse_yaml(text)
    if not isinstance(options, dict | None):
        raise InvalidInputError("The options must be pairs of name and value, such as `label: y`.")
    return {str(name): value for name, value in (options or {}).items()}


def lines_of(text: str | bytes) -> dict[Location, int]:
    """Where each key, and each item of a list, stands. Positions are spelt as text.

    >>> lines_of("muted:\\n- age")
    {('muted',): 1, ('muted', '0'): 2}
    """
    with _reading(text):
        return dict(_lines(yaml.compose(text, _Loader), ()))


def _lines(node: yaml.Node | None, path: Location) -> Iterator[tuple[Location, int]]:
    parts = []
    if isinstance(node, yaml.MappingNode):
        parts = [(key.value, key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        parts = [(str(position), item, item) for position, item in enumerate(node.value)]
    for name, start, value in parts:
        yield (*path, name), start.start_mark.line + 1
        yield from _lines(value, (*path, name))


def _refusal(problem: str, mark: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


@contextmanager
def _reading(text: str | bytes) -> Iterator[None]:
    if len(text) > _LONGEST_TEXT:
        raise TooLargeError("The options are longer than 1 MiB. Is this the right file?")
    try:
        yield
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error)
        if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
            problem = f"line {mark.line + 1}: {error.problem}"
            if error.context and error.context_mark:
                problem += f", {error.context} from line {error.context_mark.line + 1}"
        raise InvalidInputError(f"The options are not valid YAML or JSON: {problem}") from None
