import copy

import numpy as np
import pytest

from firetower.trees.kernels import interpreting
from firetower.trees.kernels.compiling import kernel, subroutine
from firetower.trees.kernels.interpreting import EAGER, Interpreter, can_interpret
from firetower_service.precompile import use_every_kernel
from tests.support.kernels import every_kernel


@pytest.fixture
def fresh(monkeypatch, tmp_path):
    """Makes a kernel that no cache holds."""
    monkeypatch.delenv(EAGER, raising=False)
    monkeypatch.setattr(Interpreter, "wasted_lines", 0)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return kernel


@subroutine
def _share(part, whole):
    return part / whole


def add_shares(values, whole):
    for index in range(len(values)):
        values[index] += 1
        values[index] += _share(1.0, whole)
    return values[0], len(values)


def copy_second(values):
    values[0] = values[1]


def add_one(values):
    values[0] += values[1]


def test_a_small_call_is_interpreted_and_gives_what_compiled_code_would(fresh):
    compiled, values = fresh(add_shares), np.zeros(3)
    result = compiled(values, 4.0)
    assert (result, list(map(type, result))) == ((1.25, 3), [float, int])
    assert values.tolist() == [1.25] * 3
    assert not compiled.signatures


def test_small_calls_add_up_to_a_compilation_which_the_next_process_finds(fresh):
    compiled, values = fresh(add_shares), np.zeros(100)
    for _ in range(1_000):
        compiled(values, 4.0)
    assert compiled.signatures
    assert values.tolist() == [1250.0] * 100  # the interrupted call counted once

    again = fresh(add_shares)
    again(values, 4.0)
    assert again.stats.cache_hits.total() == 1


def test_only_lines_that_were_wasted_make_a_process_stop_interpreting(fresh, monkeypatch):
    monkeypatch.setattr(interpreting, "_MOST_WASTED_LINES", 10)
    outgrown, early, late = fresh(add_shares), fresh(add_one), fresh(copy_second)
    outgrown(np.zeros(100), 4.0)
    early(np.zeros(2))
    outgrown(np.zeros(100_000), 4.0)
    late(np.zeros(2))
    assert [len(own.signatures) for own in (early, outgrown, late)] == [0, 1, 1]


def test_lines_are_wasted_once_also_where_a_large_call_is_compiled_at_once(fresh, monkeypatch):
    monkeypatch.setattr(interpreting, "_MOST_UNDONE_BYTES", 1_000)
    compiled = fresh(add_one)
    compiled(np.zeros(2))
    compiled(np.zeros(1_000))
    assert (wasted := Interpreter.wasted_lines) > 0
    compiled(np.zeros(2, np.float32))
    assert Interpreter.wasted_lines == wasted


def test_calls_that_outgrow_the_budget_together_waste_it_once(fresh):
    interpreter, values = Interpreter(fresh(add_shares), lambda _: False), np.zeros(100_000)
    # As two threads do, each choosing before the other has given up.
    first, second = (interpreter.choose(values, 4.0) for _ in range(2))
    first(values, 4.0)
    wasted = Interpreter.wasted_lines
    second(values, 4.0)
    assert 0 < wasted <= Interpreter.wasted_lines < 1.1 * wasted


def test_where_python_would_raise_or_round_otherwise_the_compiled_code_runs(fresh):
    values = np.zeros(2)
    assert fresh(add_shares)(values, 0.0) == (np.inf, 2)

    for given, total in [(np.array([200, 100], np.uint8), 44), (np.ones(2, np.float32), 2)]:
        compiled = fresh(add_one)
        compiled(given)
        assert (given[0], len(compiled.signatures)) == (total, 1)


def test_a_finaliser_that_runs_amid_a_kernel_is_not_cut_short(fresh):
    ended = []

    class Garbage:
        def __del__(self):
            for _ in range(100_000):
                pass
            ended.append(True)

    values = np.empty(2, object)
    values[:] = Garbage(), 0
    Interpreter(fresh(copy_second), lambda _: False).interpret(values)
    assert ended


def assert_same(ours, theirs, name):
    assert type(ours) is type(theirs), name
    if isinstance(ours, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, name)
    elif np.asarray(ours).dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, 1e-11, 1e-13, err_msg=name, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=name, strict=True)


def compare_with_python(monkeypatch):
    """Has each kernel's calls from Python also interpreted. Gives the names of those compared."""
    compared = set()

    def compare(name, dispatcher):
        interpreter = Interpreter(dispatcher, lambda _: False)

        def call(*arguments):
            copies = copy.deepcopy(arguments)
            result = real_call(dispatcher, *arguments)
            if can_interpret(copies):
                try:
                    interpreted = interpreter.interpret(*copies)
                except Exception:
                    return result
                assert_same((interpreted, copies), (result, arguments), name)
                compared.add(name)
            return result

        return call

    kernels = every_kernel()
    [kind] = {type(each) for each in kernels.values()}
    real_call = kind.__call__
    calls = {each: compare(name, each) for name, each in kernels.items()}
    monkeypatch.setattr(
        kind,
        "__call__",
        lambda own, *given: calls[own](*given) if own in calls else real_call(own, *given),
    )
    return compared


@pytest.mark.slow
def test_every_kernel_that_python_can_run_gives_the_same_results(monkeypatch):
    monkeypatch.setattr(interpreting, "_LINES_A_BYTE", 2_000)
    compared = compare_with_python(monkeypatch)
    use_every_kernel()
    slowest_to_compile = {
        "firetower.alerting.labels.bias.verdicts",
        "firetower.checks.dead_features.runs._advance",
        "firetower.checks.performance.loss_kernels._run",
        "firetower.stats.cusum.loop.run",
        "firetower.trees.kernels.conditions.spell",
    }
    assert compared >= slowest_to_compile
