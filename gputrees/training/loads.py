"""Grows a forest on a table that its device cannot hold.

The encoded table stays in host memory. A *load* is the rows in the bags of a few consecutive trees,
and the device holds one at a time. Rows keep their order in it, so the trees are the same.
"""

from collections.abc import Callable
from typing import NamedTuple

from gputrees.binning.bins import Binning, encode, encode_pieces
from gputrees.binning.pieces import Piece, join_pieces
from gputrees.core.host_memory import free_host_bytes
from gputrees.core.memory import Refusal, explaining
from gputrees.core.table import Table
from gputrees.core.trees import Trees
from gputrees.engines.contract import Engine
from gputrees.training.bagging import ForestGrower, ForestPlan
from gputrees.training.memory import fit_bytes, least_bytes, refusing
from gputrees.training.sampling import Sampling
from gputrees.training.tree_store import TreeStore

# Beyond `fit_bytes`, which is the least: an unlimited tree's nodes, and an engine's work space.
_GROWTH_BYTES_PER_DRAW = 512


class LoadPlan(NamedTuple):
    """Sizes the loads of a table that would take `needed` bytes whole, where `free` are free."""

    sampling: Sampling
    needed: int
    free: int

    @property
    def _row_bytes(self) -> int:
        return -(-self.needed // self.sampling.n_rows)

    @property
    def _ample_rows(self) -> int:
        """The size of a load that leaves room to spare."""
        return self.free * 3 // 4 // (self._row_bytes + _GROWTH_BYTES_PER_DRAW)

    @property
    def n_trees(self) -> int:
        """The trees to a load. It is 0 if the whole table has room, or if not even one bag has."""
        size = self.sampling.typical_size
        has_room = self.needed + _GROWTH_BYTES_PER_DRAW * size <= self.free
        if has_room or not has_small_bags(self.sampling) or size * self._row_bytes > self.free:
            return 0
        return max(self._ample_rows // size, 1)

    @property
    def advice(self) -> str:
        """What to add to the refusal of the whole table."""
        if n_draws := min(self._ample_rows, self.sampling.n_rows // 2):
            return (
                f" A forest with bootstrap=True and max_samples={n_draws} would fit, as it needs "
                "only a few trees' rows at a time."
            )
        return ""


def has_small_bags(sampling: Sampling) -> bool:
    return 2 * sampling.typical_size <= sampling.n_rows


class LoadGrower:
    """Grows any of the trees of one forest, from their load."""

    def __init__(self, engine: Engine, plan: ForestPlan) -> None:
        self.engine, self.plan = engine, plan
        self._targets = plan.fixed_point_targets(plan.weights)

    def grow(
        self,
        load: list[Piece],
        start: int,
        stop: int,
        report: Callable[[int], None] = lambda _: None,
    ) -> Trees:
        """Grow these trees from a load that holds their `Sampling.rows_in_bags`, and empty it."""
        engine, plan = self.engine, self.plan
        rows = plan.sampling.rows_in_bags(start, stop)
        what, needed = f"A load of {len(rows):,} rows", least_bytes(len(rows), len(plan.n_levels))
        with explaining(engine, what, needed, "Use a lower max_samples."):
            table = join_pieces(engine, load, plan.n_levels)
            grower = ForestGrower(engine, table, plan, self._targets, rows)
            return grower.grow(start, stop, report)


def _load_plan(engine: Engine, table: Table, binning: Binning, sampling: Sampling) -> LoadPlan:
    """Plan the loads. If the host cannot hold the encoded table, no load has any room."""
    needed, free = fit_bytes(engine, table, binning, n_kept=sampling.n_rows), engine.free_bytes()
    # Pieces hold each bin and code once, where a joined table holds them twice for a while.
    left_on_host = free_host_bytes() - (needed + least_bytes(sampling.n_rows, 0)) * 2 // 3
    if engine.name == "cpu" or left_on_host < 0:
        free = max(min(free, left_on_host), 0)
    return LoadPlan(sampling, needed, free)


def whole_grower(engine: Engine, table: Table, binning: Binning, plan: ForestPlan) -> ForestGrower:
    """Put the whole table on the device. A refusal says what bags would fit instead."""
    try:
        with refusing(engine, table, binning, n_kept=plan.sampling.n_rows):
            encoded = encode(engine, table, binning, plan.sampling.kept_rows)
            return ForestGrower(engine, encoded, plan)
    except Refusal as error:
        if table.sparse is None:
            error.args = (f"{error}{_load_plan(engine, table, binning, plan.sampling).advice}",)
        raise


def grow_forest(
    engine: Engine,
    host_engine: Callable[[], Engine],
    table: Table,
    binning: Binning,
    plan: ForestPlan,
    trees: range,
    report: Callable[[int], None],
) -> Trees:
    """Grow these trees from the whole table if the device has room, and else load by load."""
    sampling = plan.sampling
    may_divide = has_small_bags(sampling) and table.sparse is None
    if may_divide and (at_once := _load_plan(engine, table, binning, sampling).n_trees):
        host, needed = host_engine(), sampling.n_rows * len(table.n_levels)
        advice = "Use fewer rows or columns, or spread them with gputrees.dask."
        with host.scope(), explaining(host, "Encoding the table", needed, advice):
            pieces = [p.on_host() for p in encode_pieces(host, table, binning, sampling.kept_rows)]
        grower, store = LoadGrower(engine, plan), TreeStore(len(trees))
        for start in trees[::at_once]:
            stop = min(start + at_once, trees.stop)
            rows = sampling.rows_in_bags(start, stop)
            store.add(grower.grow([piece.of_rows(rows) for piece in pieces], start, stop, report))
        return store.trees()
    return whole_grower(engine, table, binning, plan).grow(trees.start, trees.stop, report)
