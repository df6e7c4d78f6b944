import pytest

from firetower.contract.errors import UnavailableError
from firetower.processing import turn
from firetower.processing.scheduler import LEASE, Scheduler
from firetower.store.scheduling import failures
from firetower.store.scheduling.retries import STEP_RETRIES
from firetower.tables.values.microseconds import SECOND, from_micros
from tests.support.stores import NOW, Handle, traffic

REFERENCE = traffic(300, seed=0, prefix="r")
PAUSES = [seconds * SECOND for seconds in STEP_RETRIES.backoff_seconds]
SET_ASIDE_AFTER = STEP_RETRIES.limit


@pytest.fixture
def model(store):
    model = Handle(store, REFERENCE).work()
    model.log(traffic(50, seed=1))
    return model


def break_step(patch, name, error):
    def broken(*_, **__):
        raise error

    patch.setattr(turn, name, broken)


def fail(model, now):
    """SystemExit ends a turn as a kill does: nothing more is written."""
    with pytest.raises((RuntimeError, UnavailableError, SystemExit)):
        model.work(now)


def test_pauses_grow_to_an_hour_and_the_version_comes_back_by_itself(model, monkeypatch):
    now, behind = NOW, Scheduler(model.store).behind
    with monkeypatch.context() as patch:
        break_step(patch, "join_predictions", RuntimeError())
        for count, seconds in enumerate([5, 10, 20, 40, 300, 900, 3600, 3600], 1):
            fail(model, now)
            now += seconds * SECOND
            assert (behind(now - 1), behind(now)) == ([], ["m"])
            model.work(now - 1)  # a wake-up does not end the pause
            assert model.status().set_aside_until == (from_micros(now) if count >= 4 else None)
    status = model.work(now).status()
    assert (status.error, status.set_aside_until, status.backlog) == (None, None, 0)


def set_aside(model, monkeypatch, step="join_predictions"):
    with monkeypatch.context() as patch:
        break_step(patch, step, RuntimeError())
        for count in range(SET_ASIDE_AFTER):
            fail(model, now := NOW + sum(PAUSES[:count]))
    assert model.status().set_aside_until
    assert Scheduler(model.store).behind(now) == []
    return now


@pytest.mark.slow
@pytest.mark.parametrize("change", ["edit", "release"])
def test_an_edit_or_a_new_release_ends_the_wait(model, monkeypatch, change):
    now = set_aside(model, monkeypatch)
    if change == "edit":
        model.store.registry.edit("m", None, {"window_rows": 500})
    else:
        monkeypatch.setattr(failures, "RELEASE", "99.0")
    assert Scheduler(model.store).behind(now) == ["m"]
    status = model.work(now).status()
    assert (status.error, status.backlog) == (None, 0)


@pytest.mark.slow
def test_a_step_that_versions_share_sets_all_of_them_aside(model, monkeypatch):
    other = Handle(model.store, REFERENCE, version="2")
    now = set_aside(model, monkeypatch, "join_labels")
    assert other.status().set_aside_until
    model.work(now + PAUSES[-1])
    assert (model.status().error, other.status().error) == (None, None)


@pytest.mark.slow
def test_progress_elsewhere_does_not_hide_a_step_that_always_kills(model, monkeypatch):
    break_step(monkeypatch, "publish", SystemExit())
    for death in range(SET_ASIDE_AFTER + 1):
        model.log(traffic(5, seed=1, prefix=f"more{death}-"))
        fail(model, NOW + death * LEASE)
    status = model.work(NOW + (SET_ASIDE_AFTER + 1) * LEASE).status()
    assert status.set_aside_until
    assert status.error.startswith("The worker died while publishing figures")


@pytest.mark.slow
def test_kills_that_hit_a_model_while_it_gets_on_do_not_add_up(model, monkeypatch):
    for death in range(3 * SET_ASIDE_AFTER):
        model.log(traffic(5, seed=1, prefix=f"more{death}-"))
        with monkeypatch.context() as patch:
            break_step(patch, ("join_predictions", "run_detectors")[death % 2], SystemExit())
            fail(model, NOW + death * LEASE)
        assert model.status().set_aside_until is None
    status = model.work(NOW + 3 * SET_ASIDE_AFTER * LEASE).status()
    assert (status.error, status.backlog) == (None, 0)


@pytest.mark.slow
def test_an_outage_is_shown_if_it_lasts_and_never_counted(model, monkeypatch):
    with monkeypatch.context() as patch:
        break_step(patch, "join_predictions", UnavailableError("The disk is full."))
        for attempt in range(20):
            fail(model, NOW + attempt * PAUSES[0])
            assert bool(model.status().error) == (attempt > 0)
    assert (model.status().error, model.status().set_aside_until) == ("The disk is full.", None)
    status = model.work(NOW + 20 * PAUSES[0]).status()
    assert (status.error, status.backlog) == (None, 0)


def test_a_worker_that_lost_its_lease_can_neither_end_nor_blame_the_next_one(model):
    work = Scheduler(model.store)
    lost = work.claim("m", now=NOW, length=LEASE)
    assert work.claim("m", now=NOW + LEASE, length=LEASE).claim.after_death
    work.abandon(lost, "It hung", now=NOW + LEASE)
    work.hand_back(lost)
    assert (work.behind(NOW + LEASE), model.status().error) == ([], None)


def test_a_model_is_wide_if_any_version_has_many_values_in_its_window(store, monkeypatch):
    monkeypatch.setattr("firetower.processing.scheduler.WIDE_WINDOW_VALUES", 20_000)
    Handle(store, traffic(100, seed=0), window_rows=1000)
    assert not Scheduler(store).is_wide("m")
    Handle(store, traffic(100, seed=0), version="2", window_rows=10_000)
    assert Scheduler(store).is_wide("m")
