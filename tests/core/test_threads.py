"""Helper threads under Ctrl-C, errors and a system that will start no more."""

import _thread
import sys
import threading
import time
from itertools import count
from unittest import mock

import numpy as np
import pytest

import gputrees as gt
from gputrees.core.threads import Background, run_in_order
from gputrees.engines.cpu import thread_pool
from tests.engines.choice import assert_same_trees
from tests.problems import numbers


def assert_threads_end(before):
    """A thread that has said that it is done still takes a moment to go."""
    for _ in range(2000):
        if set(sys._current_frames()) <= before:
            return
        time.sleep(0.005)
    pytest.fail("A thread is left.")


def _interrupted(work, moment):
    """Whether `work` lasted until this moment: the start of a function, or the end of a C call."""
    moments = count()

    def interrupt(_frame, event, _argument):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return False


def _in_a_pool():
    with thread_pool.ThreadPool(3) as threads:
        for _ in range(2):
            threads.run(lambda board, thread: thread_pool.FINISHED, 10**9, 8)


def _in_order():
    run_in_order(abs, range(6), lambda _: None, 3, threading.Event())


def _in_the_background():
    Background(6 * [int], 3).wait()


@pytest.mark.parametrize("work", [_in_a_pool, _in_order, _in_the_background])
def test_ctrl_c_at_any_moment_leaves_no_thread(work):
    before, moment = set(sys._current_frames()), 0
    while _interrupted(work, moment):
        assert_threads_end(before)
        moment += 1
    assert moment > 30


def test_results_are_taken_in_order_and_an_error_reaches_the_caller():
    before, taken = set(sys._current_frames()), []

    def work(item):
        time.sleep(0.001 * (item % 3))
        return item + 0 // (item - 20)

    with pytest.raises(ZeroDivisionError):
        run_in_order(work, range(10**6), taken.append, 3)
    assert taken == list(range(20))
    assert_threads_end(before)


def test_background_calls_are_made_even_if_no_thread_can_start(monkeypatch):
    made = []
    monkeypatch.setattr(_thread, "start_new_thread", mock.Mock(side_effect=RuntimeError))
    Background(3 * [lambda: made.append(1)], 2).wait()
    assert len(made) == 3


@pytest.mark.parametrize("n_allowed", [0, 1])
@pytest.mark.parametrize("kind", [gt.RandomForestRegressor, gt.GradientBoostingRegressor])
def test_work_goes_on_with_the_threads_that_could_start(kind, n_allowed, monkeypatch):
    X, y = numbers(20_000)
    expected = kind(6, max_depth=4, n_jobs=1, random_state=0).fit(X, y)
    start, n_asked = _thread.start_new_thread, count()

    def start_a_few(*arguments):
        if next(n_asked) >= n_allowed:
            raise RuntimeError("can't start new thread")
        return start(*arguments)

    monkeypatch.setattr(_thread, "start_new_thread", start_a_few)
    model = kind(6, max_depth=4, n_jobs=4, random_state=0).fit(X, y)
    assert_same_trees(model, expected)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    assert next(n_asked) > n_allowed
