"""scikit-learn's own tests, with our estimators in the place of theirs. Run it by `ci/drop-in`."""

import sys
from collections import Counter
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import sklearn.ensemble
import sklearn.tree

import gputrees
from gputrees.estimators.base import GputreesEstimator
from tests.drop_in.differences import difference_behind

MODULES = [
    "sklearn.ensemble.tests.test_forest",
    "sklearn.ensemble.tests.test_gradient_boosting",
    "sklearn.tree.tests.test_tree",
    "sklearn.tree.tests.test_monotonic_tree",
]


class Tally:
    """A pytest plugin. Some tests use only what we have no class for, and so prove nothing here."""

    def __init__(self):
        self.passes, self.failures, self.n_theirs, self.n_skipped = [], {}, 0, 0
        self._uses = 0

    def counting(self, method):
        def counted(*arguments, **keywords):
            self._uses += 1
            return method(*arguments, **keywords)

        return counted

    def pytest_runtest_setup(self):
        self._uses = 0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if report.failed:
            self.failures[item.name] = call.excinfo.exconly() if call.excinfo else report.longrepr
        elif report.skipped:
            self.n_skipped += 1
        elif call.when == "call" and self._uses:
            self.passes.append(item.name)
        elif call.when == "call":
            self.n_theirs += 1
        return report


def run(arguments):
    tally = Tally()
    with ExitStack() as patches:
        for name in gputrees.__all__:
            for library in (sklearn.ensemble, sklearn.tree):
                if name.endswith(("Classifier", "Regressor")) and hasattr(library, name):
                    patches.enter_context(mock.patch.object(library, name, getattr(gputrees, name)))
        for name in ("_keep", "_fit_locally"):
            counted = tally.counting(getattr(GputreesEstimator, name))
            patches.enter_context(mock.patch.object(GputreesEstimator, name, counted))
        paths = [find_spec(module).origin for module in MODULES]
        options = ["-q", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
        root = ["-c", "/dev/null", "--rootdir", str(Path(sklearn.__file__).parent)]
        code = pytest.main([*options, *root, *paths, *arguments], [tally])
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(code)
    return tally


def main():
    tally = run(sys.argv[1:])
    kinds = {test: difference_behind(test, error) for test, error in tally.failures.items()}
    for kind, count in Counter(filter(None, kinds.values())).most_common():
        print(f"{count:5} {kind}")
    n_ours = len(tally.passes) + len(kinds)
    shares = {
        "that use our estimators": (len(tally.passes), n_ours),
        "in all": (len(tally.passes) + tally.n_theirs, n_ours + tally.n_theirs),
    }
    print(f"scikit-learn {sklearn.__version__}, which skips {tally.n_skipped} of its tests:")
    for which, (n_passed, count) in shares.items():
        print(f"{n_passed / max(count, 1):.1%} pass: {n_passed:,} of {count:,} tests {which}")
    unexplained = [test for test, kind in kinds.items() if kind is None]
    for test in unexplained:
        print(f"Not explained by docs/migrating.md: {test}: {tally.failures[test]!r:.300}")
    sys.exit(bool(unexplained))


if __name__ == "__main__":
    main()
