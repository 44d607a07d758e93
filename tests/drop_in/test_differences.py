import re
import subprocess
import sys

from tests.drop_in.differences import KINDS, PAGE, difference_behind, listed_kinds


def test_the_migration_page_lists_every_kind_of_difference():
    assert listed_kinds() == list(KINDS)


def test_a_known_test_that_fails_in_a_new_way_is_not_excused():
    assert difference_behind("test_big_input[0]", "Failed: DID NOT RAISE ValueError")
    assert not difference_behind("test_big_input[0]", "IndexError: 3")
    assert not difference_behind("test_iris", "Failed: DID NOT RAISE ValueError")


def test_the_command_runs_some_of_the_tests_on_our_estimators():
    command = [sys.executable, "-m", "tests.drop_in", "-k", "test_classification_toy"]
    done = subprocess.run(command, cwd=PAGE.parents[1], capture_output=True, text=True, check=True)
    assert re.search(r"pass: [1-9]\d* of \d+ tests that use our estimators", done.stdout)
