"""`python -m gputrees`: trains a forest on this machine, and checks that its engines agree."""

import argparse
import sys
from collections.abc import Callable
from time import perf_counter

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gputrees
from gputrees.engines.choice import choose_gpu, count_threads

_N_TREES = 100


def _name_device() -> str:
    gpu = choose_gpu("auto", None, True)
    if gpu is None:
        return f"cpu (threads: {count_threads(None)})"
    import cupy

    return f"cuda:{gpu} ({cupy.cuda.runtime.getDeviceProperties(gpu)['name'].decode()})"


def _seconds_when_warm(work: Callable[[], object]) -> float:
    work()
    start = perf_counter()
    work()
    return perf_counter() - start


def _say(heading: str, words: str) -> None:
    print(f"{heading:<10}{words}", flush=True)


def main() -> int:
    """Run the demo and return its exit status, which is 1 if the engines disagree."""
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    forest = gputrees.RandomForestClassifier(_N_TREES, random_state=0, verbose=0)
    _say("device", _name_device())
    _say("data", f"scikit-learn's digits: {len(X):,} rows to train on, {len(X_test):,} to test")
    _say("warm-up", "the first run on a machine compiles its kernels, which can take a minute")

    seconds = _seconds_when_warm(lambda: forest.fit(X, y))
    rate = len(X) * _N_TREES / seconds
    _say("fit", f"{_N_TREES} trees in {seconds:.3f} s: {rate:,.0f} rows x trees a second")
    seconds = _seconds_when_warm(lambda: forest.predict(X_test))
    _say("predict", f"{len(X_test) / seconds:,.0f} rows a second")
    _say("accuracy", f"{forest.score(X_test, y_test):.1%} on the test rows")

    reference = clone(forest).set_params(engine="array").fit(X, y)
    if gputrees.same_model(forest, reference) and np.array_equal(
        forest.predict_proba(X_test), reference.predict_proba(X_test)
    ):
        _say("engines", "fused and array agree, bit for bit")
        return 0
    _say("engines", 'fused and array DISAGREE. Please report this, and use engine="array".')
    return 1


if __name__ == "__main__":
    argparse.ArgumentParser("python -m gputrees", description=__doc__).parse_args()
    sys.exit(main())
