import asyncio
import threading

from firetower.contract.errors import InvalidInputError, UnavailableError
from firetower_service.group_commit import GroupCommit


def submit_all(commit, requests):
    async def scenario():
        group = GroupCommit(commit)
        try:
            submitted = (group.submit(*request) for request in requests)
            return await asyncio.gather(*submitted, return_exceptions=True)
        finally:
            group.close()

    return asyncio.run(scenario())


def test_requests_share_a_commit_for_each_model_and_version():
    calls = []

    def commit(model, version, requests):
        calls.append((model, version, len(requests)))
        return [InvalidInputError("odd") if rows[0] % 2 else rows[0] for rows in requests]

    targets = [("a", None), ("a", "2"), ("b", None)]
    outcomes = submit_all(commit, [(*targets[n % 3], [n]) for n in range(30)])

    assert sorted(calls, key=str) == sorted(((*target, 10) for target in targets), key=str)
    assert outcomes[::2] == list(range(0, 30, 2))
    assert all(isinstance(outcome, InvalidInputError) for outcome in outcomes[1::2])


def test_a_commit_is_bounded_in_rows():
    sizes = []

    def commit(_model, _version, requests):
        sizes.append(sum(map(len, requests)))
        return requests

    submit_all(commit, [("a", None, [0] * 1000)] * 12)
    assert sizes == [5000, 5000, 2000]


def test_a_request_that_sets_off_a_fault_fails_alone():
    def commit(_model, _version, requests):
        return [1 / rows[0] for rows in requests]

    first, second, third = submit_all(commit, [("a", None, [n]) for n in (1, 0, 2)])
    assert (first, type(second), third) == (1, ZeroDivisionError, 0.5)


def test_a_lost_database_fails_the_whole_group_in_one_attempt():
    calls = []

    def commit(*_):
        calls.append(1)
        raise UnavailableError("down")

    outcomes = submit_all(commit, [("a", None, [n]) for n in range(5)])
    assert [type(outcome) for outcome in outcomes] == [UnavailableError] * 5
    assert len(calls) == 1


def test_no_reply_comes_before_its_commit_and_a_caller_who_leaves_harms_nobody():
    entered, release = threading.Event(), threading.Event()

    def commit(_model, _version, requests):
        entered.set()
        release.wait()
        return [rows[0] for rows in requests]

    async def scenario():
        group = GroupCommit(commit)
        leaves, stays = (asyncio.create_task(group.submit("a", None, [n])) for n in (1, 2))
        await asyncio.to_thread(entered.wait)
        late = asyncio.create_task(group.submit("a", None, [3]))
        leaves.cancel()
        await asyncio.sleep(0)
        answered_early = stays.done()
        release.set()
        assert (answered_early, await stays, await late) == (False, 2, 3)
        group.close()

    asyncio.run(scenario())
