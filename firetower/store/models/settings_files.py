"""Making models' settings match a file, and describing them as one."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from firetower.contract.errors import ConflictError, InvalidInputError, NotFoundError
from firetower.contract.settings.options import EDITABLE_OPTIONS, Options
from firetower.contract.settings.schema import Schema
from firetower.contract.settings_file.changes import Applied, SettingChange
from firetower.contract.settings_file.reading import (
    MOST_PROBLEMS,
    ModelEntry,
    Problem,
    SettingsFile,
)
from firetower.contract.settings_file.writing import plain, plain_options
from firetower.formatting import text
from firetower.store.db.database import Database
from firetower.store.models.editing import editing
from firetower.store.models.lookup import VERSIONS, Catalog, Version, find_versions, retention_of
from firetower.store.models.settings_edits import edited_schema, store_retention, store_schema
from firetower.tables.problems import listing
from firetower.tables.schema.column_names import suggestion
from firetower.tables.schema.inference import with_fields

# They tell how one version came to be registered, and nothing of how it is watched now.
_OF_REGISTRATION = frozenset({"shadow", "mlflow_uri", "allow_training_reference"})
_REFUSALS = (InvalidInputError, ConflictError, NotFoundError)


@dataclass
class _Plan:
    changes: list[SettingChange] = field(default_factory=list)
    edits: list[tuple[Version, Schema, Schema]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    refused: dict[Problem, list[str]] = field(default_factory=dict)
    """The versions that each refusal of an edit is for."""
    checked: dict[tuple[int, int, int, bool], Schema] = field(default_factory=dict)
    """Edits that have passed, by all that their check read of a version."""

    def every_problem(self) -> Iterator[Problem]:
        for at, reason in self.problems:
            own = self.refused.get((at, reason), [])
            yield at, f"for version{'s' * (len(own) > 1)} {', '.join(own)}, " * bool(own) + reason


class SettingsFiles:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._database, self._catalog = database, catalog

    def describe(self, models: Collection[str] | None = None) -> dict[str, Any]:
        """The file that these models, or all, match."""
        with self._database.read() as connection:
            names = _model_names(connection) if models is None else models
            return {"models": {name: self._entry(connection, name) for name in names}}

    def apply(
        self,
        file: SettingsFile,
        *,
        dry_run: bool = False,
        correct_history: bool = False,
        now: int | None = None,
    ) -> Applied:
        """All of it commits, or nothing. A model that matches is not even locked."""
        with self._database.read() as connection:
            plan = self._plan(connection, _Plan(), file, file.models, correct_history)
            unlisted = [name for name in _model_names(connection) if name not in file.models]
        if plan.changes and not dry_run:
            differing = dict.fromkeys(change.model for change in plan.changes)
            with editing(self._database, *differing) as connection:
                # Checking rules is slow, and the lock holds up other writers.
                again = _Plan(checked=plan.checked)
                plan = self._plan(connection, again, file, differing, correct_history)
                for version, old, new in plan.edits:
                    store_schema(connection, version, new, None if correct_history else old, now)
                for change in plan.changes:
                    if change.version is None:
                        store_retention(
                            connection, change.model, file.models[change.model].retention
                        )
        return Applied(dry_run=dry_run, changes=plan.changes, unlisted=unlisted)

    def _entry(self, connection: Connection, model: str) -> dict[str, Any]:
        versions = [own for own in find_versions(connection, model) if _in_use(own)]
        default = next(own for own in versions if own.is_default)
        shared, others = self._settings(connection, default), {}
        for version in versions:
            own = self._settings(connection, version)
            if differing := [name for name in own | shared if own.get(name) != shared.get(name)]:
                others[version.name] = {name: own.get(name) for name in differing}
        rest = {"retention": plain(retention_of(default)), "versions": others}
        return shared | {name: value for name, value in rest.items() if value}

    def _settings(self, connection: Connection, version: Version) -> dict[str, Any]:
        options = plain_options(self._catalog.schema(connection, version).options)
        return {name: value for name, value in options.items() if name not in _OF_REGISTRATION}

    def _plan(
        self,
        connection: Connection,
        plan: _Plan,
        file: SettingsFile,
        models: Collection[str],
        correct: bool,
    ) -> _Plan:
        for entry in (file.models[name] for name in models):
            at = ("models", entry.name)
            try:
                versions = find_versions(connection, entry.name)
            except _REFUSALS:
                if len(plan.problems) > MOST_PROBLEMS:  # it is only counted
                    plan.problems.append((at, "no model of this name is registered"))
                    continue
                mend = f"`firetower register {entry.name[:140]} REFERENCE --options FILE` adds it"
                near = difflib.get_close_matches(entry.name, _model_names(connection), n=1)
                mend = "".join(f"Did you mean {name}? " for name in near) + mend
                plan.problems.append((at, f"no model of this name is registered. {mend}"))
                continue
            names = [version.name for version in versions]
            for name in (name for name in entry.versions if name not in names):
                problem = f"no such version is registered. {suggestion(name, names)}"
                plan.problems.append(((*at, "versions", name), problem))
            for version in versions:
                if _in_use(version) or version.name in entry.versions:
                    self._plan_version(connection, plan, entry, version, correct)
            plan.changes += _retention_changes(entry, versions[0])
        if plan.problems:
            raise file.refusal(plan.every_problem())
        return plan

    def _plan_version(
        self,
        connection: Connection,
        plan: _Plan,
        entry: ModelEntry,
        version: Version,
        correct: bool,
    ) -> None:
        schema = self._catalog.schema(connection, version)
        wanted = Options.parse(entry.options_for(version.name))
        wanted = with_fields(wanted, [column.name for column in schema.features])
        before, after = plain_options(schema.options), plain_options(wanted)
        differing = [name for name in Options.model_fields if before.get(name) != after.get(name)]
        changes = {name: after.get(name) for name in differing if name in EDITABLE_OPTIONS}
        written = entry.written_for(version.name).keys() - _OF_REGISTRATION - EDITABLE_OPTIONS
        for name in differing:
            if name in written and not _inferred(schema, name, after.get(name)):
                problem = _fixed(version.name, before.get(name))
                plan.problems.append((entry.location(version.name, name), problem))
        if not changes:
            return

        def edited(changes: Mapping[str, Any]) -> Schema | str:
            try:
                baseline = self._catalog.baseline(connection, version)
                return edited_schema(connection, version, baseline, changes, correct=correct)
            except _REFUSALS as error:
                return str(error)

        # JSON has only text for keys, so the edit gets the values as they were parsed.
        typed = {name: getattr(wanted, name) for name in changes}
        state = version.id, version.settings, version.baseline, bool(version.rows)
        if isinstance(outcome := plan.checked.get(state) or edited(typed), str):
            culprit = next((name for name in typed if edited({name: typed[name]}) == outcome), None)
            within, reason = _narrowed(wanted, culprit, outcome)
            refusal = (*entry.location(version.name, culprit), *within), reason
            plan.problems.append(refusal)
            plan.refused.setdefault(refusal, []).append(version.name)
            return
        plan.checked[state] = outcome
        plan.edits.append((version, schema, outcome))
        own = {"model": entry.name, "version": version.name}
        plan.changes += [
            SettingChange(**own, setting=name, before=before.get(name), after=value)
            for name, value in changes.items()
        ]


def _narrowed(wanted: Options, option: str | None, refusal: str) -> tuple[tuple[str, ...], str]:
    """The rule or metric of `option` that a refusal begins with, and the rest of the refusal."""
    starts: dict[str, tuple[str, ...]] = {f"{option}: ": ()}
    if option == "rules":
        starts |= {f"The rule {text(r.name)}: ": (str(at),) for at, r in enumerate(wanted.rules)}
    elif option == "metrics":
        starts |= {f"metrics.{name}: ": (name,) for name in wanted.metrics}
    start = next(filter(refusal.startswith, starts), "")
    return starts.get(start, ()), refusal.removeprefix(start).replace("The rule ", "the rule ", 1)


def _model_names(connection: Connection) -> list[str]:
    names = VERSIONS.with_only_columns(VERSIONS.selected_columns.model).order_by(None).distinct()
    return sorted(connection.scalars(names))


def _in_use(version: Version) -> bool:
    return bool(version.is_default or version.state != "retired")


def _retention_changes(entry: ModelEntry, version: Version) -> list[SettingChange]:
    kept, wanted = retention_of(version), entry.retention
    if kept == wanted:
        return []
    change = SettingChange(
        model=entry.name,
        version=None,
        setting="retention",
        before=plain(kept),
        after=plain(wanted),
        drops_data=wanted is not None and (kept is None or wanted < kept),
    )
    return [change]


def _inferred(schema: Schema, option: str, value: Any) -> bool:
    """Whether the file merely spells out what registration found for itself, as `task: binary`."""
    if getattr(schema.options, option) is not None:
        return False
    if option == "features":
        return bool(value == [column.name for column in schema.features])
    return plain(getattr(schema, option, None)) in (value, [value])


def _fixed(version: str, registered: Any) -> str:
    values = registered if isinstance(registered, list) else [registered]
    how = "without it" if registered is None else f"with {listing(map(str, values))}"
    return (
        f"it cannot be edited, and version {version} was registered {how}. Change it back. For a "
        "new version, put it under `versions` and register that version"
    )
