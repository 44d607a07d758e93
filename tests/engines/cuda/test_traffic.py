"""The kernels are bound by memory, so the sectors and atomics of each row are held to bounds.

These are the works of `benchmarks.cuda_counts`, on fewer rows.
"""

from collections import Counter

import pytest
from sklearn.base import clone

from benchmarks.ptx import works
from benchmarks.ptx.runtime import H100

pytest.importorskip("cupy")


def counts_for_each_row(work):
    totals = sum((launch.counts for launch in work.launches()), Counter())
    return Counter({name: total / work.n_rows for name, total in totals.items()})


@pytest.mark.parametrize(
    ("name", "n_rows", "most_sectors", "most_instructions"),
    [
        ("classification tree", 10_000, 45, 400),
        ("7-class tree", 3000, 92, 1060),
        ("regression tree", 3000, 235, 2230),
    ],
)
def test_a_tree_takes_few_sectors_and_instructions(name, n_rows, most_sectors, most_instructions):
    counts = counts_for_each_row(works.WORKS[name]._replace(n_rows=n_rows))
    assert counts["sectors"] <= most_sectors
    assert counts["instructions"] <= most_instructions


def test_a_round_takes_few_global_atomics_and_no_bank_conflict():
    """Each processor has as many rows as with a million on an H100."""
    work = works.WORKS["boosting round, 1M rows"]
    work = work._replace(
        model=clone(work.model).set_params(max_depth=4),
        n_rows=work.n_rows * 8 // H100.n_processors,
        limits=H100._replace(n_processors=8),
    )
    counts = counts_for_each_row(work)
    assert counts["global_atomics"] <= 8
    assert counts["sectors"] <= 32
    assert counts["instructions"] <= 160
    assert counts["conflicts"] == 0
