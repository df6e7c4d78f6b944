"""Two services and two workers, while their processes, Redis and PostgreSQL are struck down.

With the rights of root, each worker has a host of its own, which is also cut off from PostgreSQL.
"""

import random
import signal
import time
from contextlib import ExitStack, closing, suppress

import psycopg
import redis

from tests.support.bystanders import Channels
from tests.support.channels import stand_in
from tests.support.fault_trial import FULL, SETTINGS, Ordeal
from tests.support.networks import command_on, private_network
from tests.support.server_fixtures import require
from tests.support.servers import Redis, eventually, is_alive, postgres_server
from tests.support.service import FIRETOWER, ServiceProcess, WorkerProcess


class Cluster:
    def __init__(self, stack, folder):
        self.network = stack.enter_context(private_network())
        listen = "0.0.0.0" if self.network else "127.0.0.1"
        self.postgres = stack.enter_context(postgres_server(durable=FULL, listen=listen))
        self.redis = stack.enter_context(Redis(folder, listen))
        self.channels = Channels(*(stack.enter_context(stand_in(listen=listen)) for _ in range(2)))
        settings = {"database_url": self.postgres.url(), "redis_url": self.redis.url, **SETTINGS}
        self.services = [ServiceProcess(folder, **settings) for _ in range(2)]
        self.cables = {}
        settings |= self.channels.settings()
        self.workers = [self._worker(folder, name, settings) for name in ("first", "second")]
        self.processes = [*self.services, *self.workers]
        for process in self.processes:
            stack.enter_context(process.start(wait=False))
        for process in self.processes:
            process.wait_until_ready()
        self.random = random.Random(0)
        self.repaired_at = 0

    def _worker(self, folder, name, settings):
        if self.network is None:
            return WorkerProcess(folder, name, **settings)
        host = self.network.add_host()
        to_database, to_others = self.network.connect(host), self.network.connect(host)
        self.cables[to_database.host_address] = to_database
        cables = dict.fromkeys(("redis_url", "webhook_url", "channels"), to_others)
        cables["database_url"] = to_database
        urls = {key: settings[key].replace("127.0.0.1", cables[key].address) for key in cables}
        worker = WorkerProcess(
            folder, name, firetower=command_on(host, FIRETOWER), **settings | urls
        )
        worker.popen["env"]["no_proxy"] = "*"
        return worker

    def query(self, statement):
        with psycopg.connect(self.postgres.url()) as connection:
            return connection.execute(statement).fetchall()

    def healthy(self):
        """One worker would get the work done, so each must show that it takes tasks again."""
        assert [process.process.poll() for process in self.processes] == [None] * 4
        beats = self.query(f"SELECT worker FROM heartbeats WHERE seen_at > {self.repaired_at}")
        pids = {int(name.partition("@")[0]) for (name,) in beats}
        return pids >= {worker.process.pid for worker in self.workers}

    def during_a_turn(self, strike):
        def fault(send):
            send()
            # A turn can be over between two looks, and then the fault strikes all the same.
            with suppress(AssertionError):
                leased = "SELECT 1 FROM models WHERE leased_until > 0"
                eventually(lambda: self.query(leased), seconds=10)
            time.sleep(self.random.uniform(0, 0.2 if FULL else 0.02))
            struck = time.monotonic()
            strike()
            self.repaired_at = time.time_ns() // 1000
            return struck

        return fault

    def cut_off(self, lock, statement, caught_up):
        """A lock halts a turn at the statement, which tells whose turn it is.

        That worker still reaches Redis, and goes on taking tasks. It returns, with its stale step,
        only after the other has done all the work.
        """
        halted = f"""SELECT host(client_addr) FROM pg_stat_activity
            WHERE wait_event = 'relation' AND query LIKE '{statement}%'"""
        leased = "SELECT 1 FROM models WHERE leased_until > 0"

        def fault(send):
            with psycopg.connect(self.postgres.url()) as blocker:
                blocker.execute(f"LOCK watches IN {lock} MODE")
                send()
                (address,) = eventually(lambda: self.query(halted))[0]
                assert self.query(leased)
                with self.cables[address].pulled():
                    blocker.commit()
                    struck = time.monotonic()
                    eventually(lambda: caught_up() and not self.query(leased), seconds=600)
            self.repaired_at = time.time_ns() // 1000
            return struck

        return fault

    def cut_off_a_reading_worker(self, caught_up):
        return self.cut_off("ACCESS EXCLUSIVE", "SELECT watches.state", caught_up)

    def cut_off_a_writing_worker(self, caught_up):
        """It keeps the model locked until PostgreSQL gives its session up."""
        return self.cut_off("EXCLUSIVE", "INSERT INTO watches", caught_up)

    def busiest_worker(self):
        before = [worker.children_ticks() for worker in self.workers]
        time.sleep(0.05)
        spent = [w.children_ticks() - ticks for w, ticks in zip(self.workers, before, strict=True)]
        return self.workers[spent.index(max(spent))]

    def kill_a_child(self):
        self.busiest_worker().signal_children(signal.SIGKILL)

    def kill_a_parent(self):
        worker = self.busiest_worker()
        children = eventually(worker.children)
        worker.process.kill()
        eventually(lambda: not any(map(is_alive, children)))
        worker.kill()
        worker.start()

    def kill_a_service(self):
        self.services.reverse()
        self.services[0].kill()
        self.services[0].start()

    def flush_redis(self):
        with redis.Redis.from_url(self.redis.url) as broker:
            broker.flushall()

    def restart_redis(self):
        self.redis.kill()
        self.stay_down()
        self.redis.start()

    def restart_postgresql_fast(self):
        self.restart_postgresql(signal.SIGINT)

    def restart_postgresql_immediately(self):
        self.restart_postgresql(signal.SIGQUIT)

    def restart_postgresql(self, mode):
        self.postgres.stop(mode)
        self.stay_down()
        self.postgres.start()

    def kill_both_workers_and_redis(self):
        for process in (*self.workers, self.redis):
            process.kill()
        for process in (*self.workers, self.redis):
            process.start(wait=False)
        self.redis.wait_until_ready()

    def stay_down(self):
        time.sleep(self.random.uniform(0, 8 if FULL else 0.5))

    def strikes(self):
        kinds = [
            self.kill_a_child,
            self.kill_a_parent,
            self.kill_a_service,
            self.flush_redis,
            self.restart_redis,
            *([self.cut_off_a_reading_worker] if self.network else []),
            self.restart_postgresql_fast,
            self.restart_postgresql_immediately,
        ]
        if FULL:
            kinds += [self.cut_off_a_writing_worker] if self.network else []
            kinds = [*kinds, self.kill_both_workers_and_redis] * 7
            self.random.shuffle(kinds)
        return kinds


def test_nothing_is_lost_or_doubled_and_work_resumes_unaided(tmp_path, expected):
    require("initdb", "postgres", "redis-server", "ip")
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path)
        strikes = cluster.strikes()
        apis = [service.api for service in cluster.services]
        ordeal = stack.enter_context(
            closing(Ordeal(apis, len(strikes), cluster.channels, tmp_path))
        )
        for number, strike in enumerate(strikes):
            # In a short run no kill follows, since the job's lease would take a minute to lapse.
            if number % 10 == 3:
                ordeal.ask_for_remedies()
            kind = strike.__name__.replace("_", " ")
            cuts = kind.startswith("cut off")
            fault = strike(ordeal.caught_up) if cuts else cluster.during_a_turn(strike)
            ordeal.suffer(kind, fault, cluster.healthy)
        print(ordeal.summary())
        ordeal.assert_nothing_is_amiss(cluster.postgres.url(), expected)
