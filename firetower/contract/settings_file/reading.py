"""Reading a file of models' settings, and saying where it is wrong."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.fields import Strict, problem_location, problem_text
from firetower.contract.settings.option_files import Location, lines_of, parse_options_text
from firetower.contract.settings.options import Options
from firetower.contract.settings.retention import Retention

MOST_PROBLEMS = 10
"""That one refusal names."""

Problem = tuple[Location, str]

_ELSEWHERE = {
    "version": "leave it out, or put that version's own options under versions",
    "retention": "it holds for all versions, so put it under the model",
}


@dataclass(frozen=True)
class ModelEntry:
    """Options are as they were written, since one that is left out may not be compared."""

    name: str
    options: Mapping[str, Any]
    versions: Mapping[str, Mapping[str, Any]]
    retention: timedelta | None

    def written_for(self, version: str | None) -> dict[str, Any]:
        """An option of the version replaces the model's whole."""
        return {**self.options, **self.versions.get(version or "", {})}

    def options_for(self, version: str | None) -> dict[str, Any]:
        return _given(self.written_for(version))

    def location(self, version: str, option: str | None = None) -> Location:
        own = ("versions", version) if option in self.versions.get(version, {}) else ()
        return ("models", self.name, *own, *([option] if option else []))


class SettingsFile:
    """Raises unless every option is valid in itself. Whether it suits its model is not known."""

    def __init__(self, document: Mapping[str, Any], text: str | bytes = "") -> None:
        self._text = text
        if "models" not in document:
            raise InvalidInputError(
                "The file needs the key `models`, with each model's options under its name, as in "
                "`models: {churn: {threshold: 0.3}}`. `firetower dump-settings` writes one."
            )
        self._problems: list[Problem] = [
            ((name,), "only `models` stands at the top. Put options under a model's name")
            for name in document
            if name not in ("models", "$schema")
        ]
        listed = self._mapping(document["models"], ("models",))
        self.models = {name: self._entry(name, given) for name, given in listed.items()}
        if self._problems:
            raise self.refusal(self._problems)

    @classmethod
    def parse(cls, text: str | bytes) -> "SettingsFile":
        return cls(parse_options_text(text), text)

    def refusal(self, problems: Iterable[Problem]) -> InvalidInputError:
        found = list(dict.fromkeys(problems))
        lines = [f"{self._place(at)}: {text.rstrip('.')}" for at, text in found[:MOST_PROBLEMS]]
        if len(found) > MOST_PROBLEMS:
            lines.append(f"and {len(found) - MOST_PROBLEMS:,} more")
        return InvalidInputError("\n  ".join(["Invalid settings.", *lines]))

    @cached_property
    def _lines(self) -> dict[Location, int]:
        lines = lines_of(self._text)
        return lines if max(lines.values(), default=1) > 1 else {}

    def _place(self, location: Location) -> str:
        parts = tuple(str(part)[:140] for part in location)
        outwards = (parts[:end] for end in range(len(parts), 0, -1))
        line = next((self._lines[own] for own in outwards if own in self._lines), None)
        return f"line {line}, " * bool(line) + ".".join(parts)

    def _mapping(self, given: Any, location: Location) -> dict[str, Any]:
        if not isinstance(given, Mapping | None):
            self._problems.append((location, "give pairs of name and value, each as `name: value`"))
            return {}
        # Nothing but a name is a key here, though YAML reads `2` and `true` as other things.
        spelt = {
            key: str(key).lower() if isinstance(key, bool) else str(key) for key in given or ()
        }
        return {name: given[key] for key, name in spelt.items()} if given else {}

    def _entry(self, name: str, given: Any) -> ModelEntry:
        at = ("models", name)
        options = self._mapping(given, at)
        listed = self._mapping(options.pop("versions", None), (*at, "versions"))
        versions = {own: self._mapping(listed[own], (*at, "versions", own)) for own in listed}
        kept = {"retention": options.pop("retention", None)}
        wrong = [*_problems(Retention, kept, at), *_problems(Options, _given(options), at)]
        for version, own in versions.items():
            wrong += _problems(Options, _given(own), (*at, "versions", version))
        self._problems += wrong
        return ModelEntry(
            name, options, versions, None if wrong else Retention.parse(kept).retention
        )


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Null stands for an option's default. A misspelt name stays, to be refused."""
    return {n: v for n, v in options.items() if v is not None or n not in Options.model_fields}


def _problems(kind: type[Strict], given: Mapping[str, Any], at: Location) -> Iterator[Problem]:
    try:
        kind.model_validate(given)
    except ValidationError as error:
        for problem in error.errors():
            text, within = problem_text(problem), problem_location(problem)
            if problem["type"] == "extra_forbidden" and len(within) == 1:
                (name,) = within
                known = [*Options.model_fields, "retention", "versions"]
                near = difflib.get_close_matches(str(name), known, n=1)
                text = _ELSEWHERE.get(str(name)) or text + "".join(
                    f". Did you mean {other}?" for other in near if other != name
                )
            yield (*at, *within), text
