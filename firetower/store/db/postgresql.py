"""Connecting to PostgreSQL: directly, through a pooler, or to the primary among several hosts."""

from typing import Any
from urllib.parse import unquote, urlsplit

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.types import LargeBinary

# These all act in the client. A pooler refuses start-up options that it does not know.
_DEFAULTS = {
    "connect_timeout": "10",
    # A server that has vanished without a word is noticed within a minute.
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "40000",
}
# The server's end of the same. Its timeout for idle transactions misses a client that vanishes
# amid a batch of statements or a long reply, and a reader, whose snapshot would stop all vacuuming.
_NOTICE_A_LOST_CLIENT = (
    "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5;"
    "SET tcp_keepalives_count = 4; SET tcp_user_timeout = 40000"
)
_BINARY = 1  # psycopg.pq.Format.BINARY, which SQLite should not have to import
_READ_ONLY = "25006"  # the SQLSTATE of a write to a standby, or to a fenced primary


def postgresql_engine(url: str) -> Engine:
    parsed = _parse(url)
    defaults = dict(_DEFAULTS)
    hosts = parsed.normalized_query.get("host", ())
    if len(hosts) > 1 or "," in "".join(hosts):
        defaults["target_session_attrs"] = "read-write"
    engine = create_engine(
        parsed.set(drivername="postgresql+psycopg", query={**defaults, **parsed.query}),
        pool_size=5,
        max_overflow=15,
        hide_parameters=True,
        connect_args={"autocommit": True},
    )
    event.listen(engine, "connect", _use_the_session_if_direct, insert=True)
    event.listen(engine, "handle_error", _leave_a_read_only_server)
    event.listen(engine, "do_execute", _fetch_in_binary)
    return engine


def _parse(url: str) -> URL:
    """SQLAlchemy takes libpq's `host:port,host:port` only as parameters."""
    listed = urlsplit(url).netloc.rpartition("@")[2]
    if "," not in listed:
        return make_url(url)
    addresses = [urlsplit(f"//{address}") for address in listed.split(",")]
    hosts = ",".join(unquote(address.hostname or "") for address in addresses)
    ports = ",".join(str(address.port or 5432) for address in addresses)
    return make_url(url.replace(listed, "", 1)).update_query_dict({"host": hosts, "port": ports})


def _use_the_session_if_direct(connection: Any, _: Any) -> None:
    """Behind a pooler, the next transaction may get another, without what was set or prepared.

    A pooler makes up the process id that it announces, since it must route cancellations itself.
    """
    (serving,) = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
    if serving != connection.info.backend_pid:
        connection.prepare_threshold = None
    else:
        connection.execute(_NOTICE_A_LOST_CLIENT, prepare=False)


def _leave_a_read_only_server(context: ExceptionContext) -> None:
    """As a lost connection does, this discards the whole pool, so the host is looked up again."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True


def _fetch_in_binary(cursor: Any, _statement: str, _parameters: Any, context: Any) -> None:
    """Blobs would come as hexadecimal. Not all of the catalogue's types can come in binary."""
    columns = getattr(context.invoked_statement, "selected_columns", ())
    if any(isinstance(column.type, LargeBinary) for column in columns):
        cursor.format = _BINARY
