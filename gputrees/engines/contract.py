"""What an engine is given, and what it must do. `engines.array` defines every result.

All sums are of whole numbers, held in float64 and at most 2**52 in total (`SUM_BITS`), so an
engine may add them in any order, as floats or as integers.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from gputrees.core.arrays import Array, Namespace
from gputrees.core.shard import WHOLE, Shard
from gputrees.core.split_sums import Rounders
from gputrees.core.trees import Trees

MISSING_BIN = 255
SMALL_NODE = 32  # rows up to which a forest searches a node exactly; it shapes the model
PURE = -2  # in place of LEAF, where an engine has seen that all the rows share one target
# A gain under this share of the node's squared total is rounding error.
GAIN_FLOOR = 2.0**-96

# The fields of `EncodedTable.columns`.
N_BINS = 0  # bins in use, the missing one aside
CODE_COLUMN = 1  # the column of `codes`, or -1 if each bin is one value and serves as its code
VALUE_START = 2  # the key of code c is values[start + c]; -1 if codes are `float32_codes`
LEVEL_START = 3  # -1 but for a category column, whose code is a level: see `Batch.places`
IS_INTEGER = 4  # keys are whole numbers (places too), not floats
HAS_MISSING = 5
N_COLUMN_FIELDS = 6

# The fields of a node. A frontier, the nodes at one depth, is an (n_nodes, N_NODE_FIELDS) int64
# array, ordered by tree, with siblings side by side. An engine may pad its end with leaves of no
# rows, all zero but for TEST.
START = 0  # the node's rows are draws[START : START + SIZE], in ascending order
SIZE = 1
TREE = 2  # within the batch
SEED = 3  # for hashing
WEIGHT = 4  # the sum of its rows' weights
TOTAL = 5  # the sum of their weighted targets, if `Targets` has one channel; else unspecified
TEST = 6  # as in `trees`; LEAF until it is split
THRESHOLD = 7  # a key
CHILD = 8  # its left child's index in the next frontier
N_NODE_FIELDS = 9

# `Rule.search`
EXACT = 0  # every boundary between two codes
BINNED = 1  # bins; but EXACT in a small node, and where bins can split on no feature
BINS_ONLY = 2  # bins alone, with thresholds on their edges; only with `Rule.boosting`
RANDOM = 3  # one drawn threshold for each feature

# `Rule.criterion`. ENTROPY and ERRORS need `Targets.n_classes`. POISSON needs targets that are not
# negative, and leaves no side whose total is zero.
SQUARES, ENTROPY, ERRORS, POISSON = 0, 1, 2, 3

# The fields of `Batch.limits`, in the units of the sums. L1 is a whole number up to 2**52.
MIN_WEIGHT, MIN_DECREASE, L2, L1, N_LIMITS = 0, 1, 2, 3, 4

# How `Engine.add_leaves` reads a leaf's entries: as they are, as shares of their sum, or as one
# vote for the first of the largest.
VALUES, SHARES, VOTES = 0, 1, 2

OUTPUT_BITS = 32  # of `Game.outputs`

# The losses that have fused kernels. An engine leaves any that it does not know to array code.
SQUARED_LOSS, POISSON_LOSS, BINARY_LOSS, SOFTMAX_LOSS = 0, 1, 2, 3


class EncodedTable(NamedTuple):
    """The training table as integers. A code sorts as its value does; a bin is a run of codes.

    In a table made for BINS_ONLY, only categories of over 255 levels have codes, and
    values[VALUE_START + b] is the threshold between bins b and b + 1.
    """

    bins: Array  # (n_features, n_rows) uint8; unspecified for a category column that has codes
    bins_by_row: Array  # (n_rows, n_features) uint8: the same, transposed
    codes: Array  # (n_rows, n_coded) int32, MISSING_CODE for missing
    columns: Array  # (n_features, N_COLUMN_FIELDS) int64
    values: Array  # (n_values,) int64 keys, never empty
    host_columns: Any  # `columns` in NumPy, to plan with


class Targets(NamedTuple):
    """What the trees learn.

    A row of weight zero is a passenger: it follows the splits, and counts toward a node's SIZE
    but not toward `min_rows_leaf`. Only boosting has them.
    """

    # (n_sets, n_rows, 1 + n_channels) float64: a row's weight, then its weighted targets.
    # Either all trees share one set, or each has its own.
    sums: Array
    # (n_rows, k) int64, equal where targets are equal. With k = 0 no node counts as pure.
    labels: Array
    # If not 0, `sums` holds weights alone, and a row's weight goes to channel labels[row, 0].
    n_classes: int


class Rule(NamedTuple):
    """How nodes are split, for a whole fit."""

    search: int
    criterion: int
    max_depth: int  # at least 1
    max_features: int  # searched together, as a group; the next group only if none can split
    min_rows_split: int  # at least 2
    min_rows_leaf: int
    boosting: bool  # a split needs a positive gain, and every row is drawn exactly once
    feature_orders: Array  # (n_orders, k) int32 shuffles of the features, or of some of them
    # (n_features,) int64, for one target or two classes. With 1, a split's right side may not have
    # the lower value, and with -1 not the higher. The split of present from missing is exempt.
    signs: Array | None = None
    has_l1: bool = False  # only with `boosting`; without it, L1 is zero

    @property
    def least_rows(self) -> int:
        """Of a node that may be split."""
        return max(self.min_rows_split, 2 * self.min_rows_leaf)

    def moved(self, move: Callable[[Array], Array]) -> "Rule":
        """The same rule, with its arrays passed through `move`."""
        signs = None if self.signs is None else move(self.signs)
        return self._replace(feature_orders=move(self.feature_orders), signs=signs)


class Batch(NamedTuple):
    """Trees that grow together."""

    # (n_draws,) int64, `times << 32 | row`: each tree's rows in turn. A row's sums count `times`
    # times. There are fewer than 2**31. An engine may reorder them in place.
    draws: Array
    roots: Array  # the first frontier, unpadded: START, SIZE, TREE, SEED and TEST, and the rest 0
    limits: Array  # (n_trees, N_LIMITS) float64
    # (n_trees, n_levels) uint16. A category's code becomes places[tree, LEVEL_START + level], and
    # its bin that >> 8. MISSING_PLACE is missing.
    places: Array
    # With BINS_ONLY, other workers may hold more rows. Splits, WEIGHT and TOTAL are then those of
    # all the rows, and frontiers are alike on every worker, but for START and SIZE. So a node may
    # have no rows here, though a root has some.
    shard: Shard = WHOLE


class Derivatives(NamedTuple):
    """A round's gradients in fixed point."""

    sums: Array  # (n_outputs, n_rows, 2) float64: hessian (at least 1) and negative gradient
    # (3,) float64: the worth of one unit of each of those; the weighted total loss. A loss that
    # has no kernel may add more, for its own leaves.
    scales: Array


class Game(NamedTuple):
    """Trees as SHAP values need them. A *player* is a group of features that is known or not."""

    trees: Trees  # whose entries are what they add to their outputs, and at most 2 in size
    shares: Array  # (n_nodes,) float64: of the parent's weight, and 1 at a root
    # (n_nodes,) uint32, with bit `output % OUTPUT_BITS` set if any leaf below adds to that output
    outputs: Array
    players: Array  # (n_features,) int64
    points: Array  # (3, n_points) float64: t, 1 - t and the weights of a quadrature from 0 to 1
    n_players: int
    n_outputs: int
    depth: int  # the most splits on a path
    rounders: Rounders


class Trial(NamedTuple):
    """One tree with a split, and the rows on which its players are permuted.

    A row's error is the sum over the targets of (answer - truth)², each held to at most 1.
    """

    tree: Trees  # whose leaves start with an entry for each target: their answers
    players: Array  # (n_features,) int64
    n_players: int
    keys: Array  # (n_rows, n_features) int64
    truth: Array  # (n_rows, n_targets) float64
    weights: Array  # (n_rows,) float64
    rounders: Rounders


class Growth(Protocol):
    """One batch on its way down. Histograms and work space stay behind it."""

    def best_splits(self, nodes: Array, depth: int) -> Any:
        """Choose a split for every node that takes one, and set the roots' WEIGHT and TOTAL.

        The result is the engine's own, and only for its `partition`, which must be called next:
        the splits, their left sums, or just their number. Until then `nodes` and the draws are
        unspecified, as an engine may already write records and move the rows that it has at hand.
        """

    def partition(self, nodes: Array, splits: Any, depth: int) -> Array:
        """Finish the records in `nodes`, move rows stably to their sides, and return the children.

        The children have START to TEST set, and zeros after. No children end the growth.
        The caller may close both of two siblings, by a SIZE of 0 and a TEST of PURE: they then
        take no split, and their rows stay as they are. It may also go no further.
        """

    def draws(self) -> Array:
        """The batch's draws after any `partition`: each node's lie at its START."""


class Engine(Protocol):
    """The operations that a fit or a prediction spends its time in."""

    xp: Namespace
    name: str  # "cpu" or "cuda:0"
    n_threads: int  # host threads that can usefully call it at once

    def scope(self) -> AbstractContextManager[Any]:
        """Holds the engine's device current, and its threads alive. All use happens inside."""

    def asarray(self, array: Array) -> Array:
        """An array from any device on this one, C-contiguous."""

    def free_bytes(self) -> int:
        """The memory that new arrays can take."""

    def batch_draws(self) -> int:
        """The size of batch at which it runs best, memory permitting."""

    def work_bytes(self, table: EncodedTable, targets: Targets, rule: Rule, n_draws: int) -> int:
        """About the most that `start` and its `Growth` allocate for a batch of this size."""

    def alone(self) -> "Engine":
        """The same engine for a caller that is already one of `n_threads` threads."""

    def assign_bins(self, keys: Array, cuts: Array) -> Array:
        """For (c, n) int32 codes or int64 keys, how many of their row's 255 cuts lie below each.

        The cuts ascend, padded with one less than the missing value, so that gets MISSING_BIN
        by the same count. Returns uint8.
        """

    def count_draws(self, seeds: Array, n_rows: int, n_draws: int) -> Array:
        """(n_seeds, n_rows) int32: how often `below(derive(seed, i), n_rows)` hits each row."""

    def level_sums(self, table: EncodedTable, targets: Targets, batch: Batch) -> Array:
        """(n_trees, n_levels, 1 + n_channels) float64: each tree's sums for each category level.

        Reads only the shape of `batch.places`.
        """

    def start(self, table: EncodedTable, targets: Targets, rule: Rule, batch: Batch) -> Growth:
        """Begin growing a batch."""

    def derivatives(
        self,
        loss: int,
        raw_predictions: Array,
        y: Array,
        weights: Array,
        define: Callable[[], Derivatives],
        shard: Shard = WHOLE,
    ) -> Derivatives:
        """What `define()` returns, for (n_outputs, n_rows) raw predictions and float64 rows."""

    def add_steps(self, raw_predictions: Array, draws: Array, nodes: Array, steps: Array) -> None:
        """Add each leaf's step at [TREE, row] for its rows. `nodes` holds all the frontiers."""

    def find_leaves(self, trees: Trees, cells: Array) -> Array:
        """(n_rows, n_trees) int32: the node at which each row ends, counted from the root."""

    def add_leaves(
        self, trees: Trees, cells: Array, totals: Array, mode: int, skip: Array | None = None
    ) -> None:
        """Add to (n_rows, n_outputs) `totals` the leaf of each row, tree after tree.

        `skip` is (n_trees, n_rows) bool. Trees may interleave their nodes: an engine relies on
        `tree_starts` only for the roots and their number. Trees that do so all have the same
        `entry_starts`.
        """

    def shap_sums(self, game: Game, pairs: Array, cells: Array) -> Array:
        """(2, n_outputs, n_players, n_rows) split sums: the SHAP values of some trees.

        `pairs` is (n, 2) int64: a tree that has a split, and an output to explain in it.
        """

    def error_rises(self, trial: Trial, rows: Array, shift: int) -> Array:
        """(2, n_players) split sums: the rise in the weighted errors of these rows of the trial.

        Each takes the player's features from the one `shift` places on in `rows`, in a circle.
        """
