"""Behind PgBouncer in transaction mode, and across a failover, on real servers."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from firetower.contract.errors import UnavailableError
from firetower.store import Store
from firetower.store.backup.contents import snapshot
from firetower.store.backup.file import read_backup, write_backup
from firetower.store.backup.restoring import restore
from firetower.store.db import database, postgresql
from tests.support import loans
from tests.support.networks import on, private_network
from tests.support.server_fixtures import embedded_service, require
from tests.support.servers import eventually, pgbouncer_server, postgres_server
from tests.support.stores import NOW, Handle, assert_same_report, open_store, traffic


@pytest.fixture(scope="module")
def pooled(postgres):
    """Gives the URL of an empty database behind PgBouncer."""
    require("pgbouncer")
    with pgbouncer_server(postgres) as bouncer, ExitStack() as stack:
        yield lambda: bouncer.url(stack.enter_context(postgres.database()).rpartition("/")[2])


def test_replicas_migrate_log_work_erase_and_back_up_through_pgbouncer(pooled):
    url, rows, reference = pooled(), traffic(120, seed=1), traffic(200, seed=0, prefix="r")
    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        replicas = [stack.enter_context(closing(Store(url))) for _ in range(4)]
        list(pool.map(Store.migrate, replicas))
        models = [Handle(replica, reference) for replica in replicas]
        receipts = pool.map(lambda n: models[n % 4].log(rows.slice(2 * n, 2)), range(60))
        assert [receipt.accepted for receipt in receipts] == [2] * 60
        store = models[0].work().store
        assert store.erasures.erase("m", ["p3"], now=NOW).predictions == 1
        assert store.jobs.claim("host", now=2 * NOW, automatic=True)
        report = models[1].work().report()
        assert report.rows == 119

        file = io.BytesIO()
        with snapshot(store.database, now=NOW) as contents:
            write_backup(contents, file)
        copy = stack.enter_context(closing(Store(pooled())))
        restore(copy.database, read_backup(io.BytesIO(file.getvalue())), reserved={})
        assert_same_report(copy.queries.report("m", None, now=NOW), report)

        # Whoever gets these sessions next finds nothing of ours in them.
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as stranger:
            left = """SELECT (SELECT count(*) FROM pg_prepared_statements)
                + (SELECT count(*) FROM pg_settings WHERE source = 'session'
                   AND name <> 'application_name' AND setting <> reset_val)
                + (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""
            assert {stranger.execute(left).fetchone() for _ in range(20)} == {(0,)}


def test_a_writer_that_falls_silent_behind_pgbouncer_loses_its_locks(pooled, monkeypatch):
    with open_store(pooled()) as store:
        with monkeypatch.context() as patch, ExitStack() as stack:
            begin = database._POSTGRESQL_WRITE.replace("60s", "200ms")
            patch.setattr(database, "_POSTGRESQL_WRITE", begin)
            stack.enter_context(store.database.write()).exec_driver_sql("LOCK heartbeats")
            patch.undo()
            store.heartbeats.record("another", NOW)
            with pytest.raises(UnavailableError):
                stack.close()
        assert store.heartbeats.latest() == NOW


def test_a_direct_connection_still_prepares_its_statements(postgres_url):
    with open_store(postgres_url) as store, store.database.read() as connection:
        count = "SELECT count(*) FROM pg_prepared_statements"
        assert [connection.exec_driver_sql(count).scalar() for _ in range(10)][-1]


def execute(server, *statements):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        return [connection.execute(statement).statusmessage for statement in statements]


def fence(server):
    """As a failover's manager does. Connections to it stay open."""
    execute(
        server, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"
    )
    eventually(lambda: value_of(server, "SHOW transaction_read_only") == "on")


def value_of(server, query):
    with psycopg.connect(server.url()) as connection:
        return connection.execute(query).fetchone()[0]


@contextmanager
def service_on(url, folder, redis):
    settings = {"database_url": url, "redis_url": redis.url, "admin_token": "a-token-for-this-test"}
    with embedded_service(folder, **settings) as api:
        yield api


def test_writes_follow_a_failover_and_are_put_off_until_it_is_over(tmp_path, redis_server):
    require("initdb", "postgres", "pg_basebackup", "pgbouncer")
    with ExitStack() as stack:
        old = stack.enter_context(postgres_server())
        new = stack.enter_context(postgres_server(standby_of=old))
        # The standby comes first, and must be passed over.
        first, second = (f"127.0.0.1:{server.port}" for server in (new, old))
        urls = [
            f"postgresql://firetower@{first},{second}/postgres",
            f"postgresql://firetower@/postgres?host={first}&host={second}",
            f"postgresql://firetower@/postgres?host=127.0.0.1,127.0.0.1&port={new.port},{old.port}",
            old.url(),
            stack.enter_context(pgbouncer_server(old)).url(),
        ]
        apis = [stack.enter_context(service_on(url, tmp_path, redis_server)) for url in urls]
        following, stranded = apis[:3], apis[3:]
        apis[0].register("m", loans.reference(), **loans.OPTIONS)

        def log(api, number):
            return api.call("POST", "m", "/predictions", table=loans.loans(1, first=number))

        def ready(group):
            return {api.http.get("/readyz").status_code for api in group}

        assert [log(api, n).status_code for n, api in enumerate(apis)] == [200] * 5
        assert ready(apis) == {200}

        fence(old)
        assert ready(apis[::2]) == {503}
        refusals = [log(api, 9) for api in apis]
        assert {(r.status_code, r.headers.get("Retry-After")) for r in refusals} == {(503, "1")}
        assert ready(apis) == {503}
        # An export that cannot go into the audit log gives out no row.
        for table, wait in (("predictions", 0), ("labels", None)):
            export = stranded[0].call("GET", "m", f"/{table}.parquet", wait=wait)
            assert (export.status_code, export.headers.get("Retry-After")) == (503, "1")
            assert "read-only" in export.json()["detail"]

        logged = "SELECT max(rows) FROM logs"
        eventually(lambda: value_of(new, logged) == 5)
        execute(new, "SELECT pg_promote()")
        assert [log(api, 10 + n).status_code for n, api in enumerate(following)] == [200] * 3
        assert (value_of(old, logged), value_of(new, logged)) == (5, 8)
        assert (ready(following), ready(stranded)) == ({200}, {503})


def test_the_server_gives_up_a_writer_whose_host_is_lost_amid_its_statements(monkeypatch):
    """Such a session is active, so no timeout for idle ones ends it."""
    require("initdb", "postgres", "ip")
    with ExitStack() as stack:
        network = stack.enter_context(private_network())
        server = stack.enter_context(postgres_server(listen="0.0.0.0" if network else "127.0.0.1"))
        with closing(Store(server.url())) as store, store.database.read() as connection:
            assert connection.exec_driver_sql("SHOW tcp_user_timeout").scalar() == "40000"
        if network is None:  # it takes root
            return
        hasty = re.sub(r"= \d+", "= 1", postgresql._NOTICE_A_LOST_CLIENT)
        monkeypatch.setattr(postgresql, "_NOTICE_A_LOST_CLIENT", hasty + "000")
        cable = network.connect(host := network.add_host())
        store = stack.enter_context(
            closing(Store(server.url().replace("127.0.0.1", cable.address)))
        )
        with on(host):
            connection = store.database.engine.raw_connection()
        stack.callback(connection.invalidate)
        connection.execute(database._POSTGRESQL_WRITE.replace("60s", "1h"))
        wire = connection.driver_connection.pgconn
        wire.enter_pipeline_mode()
        wire.send_query_params(b"SELECT pg_advisory_xact_lock(1)", None)
        wire.send_flush_request()
        wire.flush()
        holder = "SELECT max(state) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE objid = 1"
        assert eventually(lambda: value_of(server, holder)) == "active"
        with cable.pulled():
            eventually(lambda: value_of(server, holder) is None)
