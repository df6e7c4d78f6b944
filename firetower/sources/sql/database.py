"""Connecting to the user's database, for reading only, and what differs between its dialects."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
import xxhash
from sqlalchemy import dialects

from firetower.contract.errors import FiretowerError, InvalidInputError, UnavailableError
from firetower.tables.drivers import missing_driver
from firetower.tables.redaction import without_secrets

_PACKAGES = {
    "bigquery": "sqlalchemy-bigquery",
    "clickhouse": "clickhouse-sqlalchemy",
    "databricks": "databricks-sqlalchemy",
    "duckdb": "duckdb-engine",
    "MySQLdb": "mysqlclient",
    "mysql": "mysql-connector-python",
    "psycopg2": "psycopg2-binary",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino",
}
"""By dialect, or by the module that a dialect imports."""
_PLACES = ("host", "port", "dbname", "service", "catalog", "schema")
"""Parameters that say where the data is. Any other may be a credential."""
_SECRET = re.compile("pass|pwd|secret|token|key$|credential|odbc_connect", re.IGNORECASE)
# Without these, a server that vanishes holds a pull for hours.
_LIBPQ = {"connect_timeout": "10", "keepalives_idle": "30", "keepalives_interval": "10"}
_MYSQL = ("mysql", "mariadb")
# Values are hashed as text, which must not depend on the session.
_SETTINGS = {
    "postgresql": ("LOCAL TRANSACTION READ ONLY", "LOCAL TIME ZONE 'UTC'", "LOCAL DateStyle = ISO"),
    **dict.fromkeys(_MYSQL, ("time_zone = '+00:00'", "TRANSACTION READ ONLY")),
}
_MAX_HASHED = 100  # columns; SQLite limits the depth of an expression


class Database:
    def __init__(self, url: str) -> None:
        self._url = parsed = _parse(url)
        self.backend = parsed.get_backend_name()
        places = {key: parsed.query[key] for key in _PLACES if key in parsed.query}
        self.name = str(
            sa.URL.create(
                self.backend, None, None, parsed.host, parsed.port, parsed.database, places
            )
        )
        given = [parsed.password or ""]
        for key, values in parsed.normalized_query.items():
            given += values if _SECRET.search(key) else ()
        self.secrets = {form for text in given if text for form in (text, quote(text, safe=""))}
        self._engine = self._create_engine()
        self.is_paged = self.backend in ("sqlite", *_MYSQL)
        """An open statement keeps SQLite's writers out. A MySQL driver may hold all its rows."""

    def _create_engine(self) -> sa.Engine:
        url = self._url
        if self.backend == "sqlite":
            # Otherwise a mistyped path would create a database.
            file = Path(url.database or "").as_uri()
            url = url.set(database=file).update_query_dict({"mode": "ro", "uri": "true"})
        elif url.drivername == "postgresql+psycopg":
            url = url.set(query={**_LIBPQ, "application_name": "firetower pull", **url.query})
        try:
            engine = sa.create_engine(
                url, pool_pre_ping=True, pool_recycle=3600, hide_parameters=True
            )
        except ModuleNotFoundError as error:
            module = (error.name or url.get_driver_name()).partition(".")[0]
            raise missing_driver(f"Reading {self.backend}", _PACKAGES.get(module, module)) from None
        except sa.exc.NoSuchModuleError:
            if self.backend in _PACKAGES.keys() - {"mysql"}:
                raise missing_driver(f"Reading {self.backend}", _PACKAGES[self.backend]) from None
            raise InvalidInputError(
                f"SQLAlchemy has no dialect {url.drivername}. Mend the URL, or install the "
                "package that provides the dialect."
            ) from None
        except (sa.exc.ArgumentError, ValueError) as error:
            reason = without_secrets(str(error), self.secrets)
            raise InvalidInputError(f"The database URL is wrong: {reason}") from None
        if engine.dialect.is_async:
            raise InvalidInputError(f"{url.drivername} is for asyncio. Name another driver.")
        if prepare := {"pysqlite": _prepare_sqlite, "psycopg": _prepare_psycopg}.get(engine.driver):
            sa.event.listen(engine, "connect", prepare)
        return engine

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction that is never committed."""
        connected = False
        try:
            with self._engine.connect() as connection:
                connected = True
                for setting in _SETTINGS.get(self.backend, ()):
                    connection.exec_driver_sql(f"SET {setting}")
                yield connection
        except sa.exc.SQLAlchemyError as error:
            raise self._translated(error, connected) from None

    def _translated(self, error: sa.exc.SQLAlchemyError, connected: bool) -> FiretowerError:
        cause = getattr(error, "orig", None) or error
        reason = without_secrets(str(cause).strip().partition("\n")[0], self.secrets)
        state = str(getattr(cause, "sqlstate", ""))
        mistaken = (
            isinstance(error, sa.exc.ProgrammingError | sa.exc.DataError | sa.exc.NotSupportedError)
            or getattr(cause, "sqlite_errorname", None) == "SQLITE_ERROR"
            or state.startswith(("42", "25006"))  # a wrong name, or an attempt to write
        )
        if connected and mistaken and state != "42501":  # a privilege is lacking
            return InvalidInputError(f"{self.name} refused the query: {reason}")
        return UnavailableError(f"Cannot read {self.name}: {reason}")

    def checksum(self, columns: Sequence[sa.ColumnElement[Any]]) -> sa.ColumnElement[int]:
        """An integer for each row. SQL has no standard hash, so elsewhere it counts the nulls."""
        columns = columns[:_MAX_HASHED]
        if self.backend == "postgresql":
            return sa.func.hashtext(sa.cast(sa.func.row(*columns), sa.Text))
        if self.backend == "sqlite":
            texts: list[sa.ColumnElement[str]] = [sa.func.quote(c, type_=sa.Text) for c in columns]
            joined = reduce(lambda left, right: left + "," + right, texts)
            return sa.func.firetower_hash(sa.cast(joined, sa.LargeBinary))
        if self.backend in _MYSQL:
            # Not CRC32, whose sum can stay the same when two rows swap their labels.
            sha = sa.func.sha2(sa.func.concat_ws(",", *map(sa.func.quote, columns)), 256)
            return sa.cast(sa.func.conv(sa.func.left(sha, 8), 16, 10), sa.Integer)
        one, zero = sa.literal_column("1", sa.Integer), sa.literal_column("0", sa.Integer)
        nulls: list[sa.ColumnElement[int]] = [
            sa.case((c.is_(None), one), else_=zero) for c in columns
        ]
        return reduce(lambda left, right: left + right, nulls)

    def close(self) -> None:
        self._engine.dispose()


def is_database_url(address: str) -> bool:
    scheme, found, _ = address.partition("://")
    return bool(found) and scheme.partition("+")[0] in {
        *dialects.__all__,
        *_PACKAGES,
        *_MYSQL,
        "postgres",
    }


def _parse(url: str) -> sa.URL:
    # Part of a password with a bare @ would be taken for the host, which errors quote.
    mend = "Write it as dialect://user:password@host/database, with %40 for an @ in the password."
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInputError(f"The database URL cannot be read. {mend}") from None
    if parsed.get_backend_name() == "sqlite":
        if parsed.database in (None, "", ":memory:"):
            raise InvalidInputError("Name the database's file, as in sqlite:///predictions.db.")
        file = Path(str(parsed.database).removeprefix("file:")).expanduser().resolve()
        return parsed.set(database=str(file))
    if "@" in f"{parsed.host}{parsed.database}":
        raise InvalidInputError(f"The database URL has a second @. {mend}")
    if parsed.drivername in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    return parsed


def _prepare_sqlite(connection: Any, _: Any) -> None:
    connection.create_function("firetower_hash", 1, xxhash.xxh32_intdigest, deterministic=True)
    connection.text_factory = lambda raw: raw.decode(errors="replace")


def _prepare_psycopg(connection: Any, _: Any) -> None:
    from psycopg.types.string import TextLoader

    connection.prepare_threshold = None  # A pooler may hand each transaction another session.
    # Python has no `infinity` or year 10000, and one such row would stop every pass.
    for name in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(name, TextLoader)
