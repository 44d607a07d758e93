"""The interface between training and the engines: the data that they share, and the operations.

An *engine* does the heavy work of a fit or a prediction on one device. `engines.array` defines
every result, and the CPU and CUDA engines must give the same bits. A fit describes its table with
`EncodedTable`, `Targets` and `Rule`, and calls `Engine.start` with a `Batch` of trees. The
`Growth` that it gets back then splits those trees, one depth at a time.

Every sum over rows is of whole numbers, which are held in float64 and add up to at most 2**52
(`SUM_BITS`). Such sums are exact, so an engine may add in any order, as floats or as integers.

docs/design.md has a glossary of words such as key, code, bin, place, draw and channel.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from gputrees.core.arrays import Array, Namespace
from gputrees.core.shard import WHOLE, Shard
from gputrees.core.split_sums import Rounders
from gputrees.core.trees import Trees

MISSING_BIN = 255
# A forest searches a node of up to this many rows exactly. Another value gives other models.
SMALL_NODE = 32
# A node's TEST is PURE, in place of LEAF, once an engine has seen that its rows share one target.
PURE = -2
# A boosting gain below this share of the node's squared total is taken for rounding error.
GAIN_FLOOR = 2.0**-96

# `EncodedTable.columns` describes each feature with a row of these fields.
N_BINS = 0  # the number of bins in use, not counting MISSING_BIN
CODE_COLUMN = 1  # its column in `codes`, or -1 if each bin holds one value and serves as its code
VALUE_START = 2  # the key of code c is values[VALUE_START + c]; -1 if codes are `float32_codes`
LEVEL_START = 3  # a category's first level in `Batch.places`; -1 for any other feature
IS_INTEGER = 4  # whether its keys are whole numbers, as a category's places are, and not floats
HAS_MISSING = 5  # whether any of its values is missing
N_COLUMN_FIELDS = 6

# A node is a row of these fields. A *frontier*, the nodes at one depth, is an int64 array of shape
# (n_nodes, N_NODE_FIELDS), ordered by tree, with siblings side by side. An engine may pad its end
# with leaves of no rows, in which every field but TEST is zero.
START = 0  # the node's rows are draws[START : START + SIZE], in ascending order
SIZE = 1
TREE = 2  # the number of its tree within the batch
SEED = 3  # the seed from which its random choices are hashed
WEIGHT = 4  # the sum of its rows' weights
TOTAL = 5  # the sum of their weighted targets; unspecified unless `Targets` has one channel
TEST = 6  # LEAF until it is split, and then 2 * feature + (1 if missing values go right else 0)
THRESHOLD = 7  # the highest key that goes left
CHILD = 8  # its left child's index in the next frontier
N_NODE_FIELDS = 9

# `Rule.search` says which thresholds are tried.
EXACT = 0  # every boundary between two codes
BINNED = 1  # those between bins; but EXACT in a small node, and in one that no bin can split
BINS_ONLY = 2  # those between bins, with thresholds on the bins' edges; needs `Rule.boosting`
RANDOM = 3  # one random threshold for each feature, as in extra trees

# `Rule.criterion` says how splits are ranked. SQUARES serves squared error, Gini and boosting.
# ENTROPY and ERRORS (classification error) need `Targets.n_classes`. POISSON needs targets that
# are not negative, and allows no side whose total is zero.
SQUARES, ENTROPY, ERRORS, POISSON = 0, 1, 2, 3

# `Batch.limits` holds these for each tree, in the units of the sums: the least weight of a leaf,
# the least decrease of a split, and boosting's two penalties. L1 is a whole number up to 2**52.
MIN_WEIGHT, MIN_DECREASE, L2, L1, N_LIMITS = 0, 1, 2, 3, 4

# `Engine.add_leaves` reads a leaf's entries in one of three modes: as they are, as shares of their
# sum, or as one vote for the largest, where the first wins a tie.
VALUES, SHARES, VOTES = 0, 1, 2

OUTPUT_BITS = 32  # the width of the bit masks in `Game.outputs`

# These losses have fused kernels. An engine leaves any loss that it does not know to array code.
SQUARED_LOSS, POISSON_LOSS, BINARY_LOSS, SOFTMAX_LOSS = 0, 1, 2, 3


class StoredCells(NamedTuple):
    """The cells of a sparse table that are not zero. They are fewer than 2**31.

    They are numbered by feature and then by code, so a feature's missing values come last.
    """

    starts: Array  # (n_features + 1,) int64: each feature's first cell
    rows: Array  # (n_cells,) int32
    codes: Array  # (n_cells,) int32: MISSING_CODE, or else the bin where CODE_COLUMN is -1
    bins: Array  # (n_cells,) uint8
    zero_codes: Array  # (n_features,) int32: the code of zero; 0 for a feature that holds no zero
    zero_bins: Array  # (n_features,) uint8: its bin, likewise
    # The same cells, listed by row and then by feature.
    row_starts: Array  # (n_rows + 1,) int64
    row_features: Array  # (n_cells,) int32
    row_cells: Array  # (n_cells,) int32: each one's number


class EncodedTable(NamedTuple):
    """The training table as integers. A code sorts as its value does, and a bin is a run of codes.

    A category's code is its level. In a table made for BINS_ONLY, only categories of over 255
    levels have codes, and values[VALUE_START + b] is the threshold between bins b and b + 1.
    """

    bins: Array  # (n_features, n_rows) uint8; unspecified for a category that has codes
    # (n_rows, n_features or more) uint8: the same bins, transposed, and then any padding that
    # `Engine.sector_bytes` asks for
    bins_by_row: Array
    codes: Array  # (n_rows, n_coded) int32, with MISSING_CODE for a missing value
    columns: Array  # (n_features, N_COLUMN_FIELDS) int64
    values: Array  # (n_values,) int64: the keys that VALUE_START points into; never empty
    host_columns: Any  # a NumPy copy of `columns`, so that planning never waits for the device
    # A sparse table has only these, and no features in `bins`, `bins_by_row` and `codes`. It has no
    # category, and is never divided among workers.
    sparse: StoredCells | None = None


class Targets(NamedTuple):
    """The weights and targets that the trees learn from.

    A row of weight zero is a *passenger*: it follows the splits, and counts toward a node's SIZE
    but not toward `min_rows_leaf`. Only boosting has passengers.
    """

    # (n_sets, n_rows, 1 + n_channels) float64: a row's weight, then its weighted targets.
    # Either all trees share one set, or each tree has its own.
    sums: Array
    # (n_rows, k) int64: two rows have equal labels if their targets are equal. A node whose rows
    # all do is pure, and is not split. With k = 0, no node counts as pure.
    labels: Array
    # If this is not 0, `sums` holds only weights, and a row's goes to channel labels[row, 0].
    n_classes: int


class Rule(NamedTuple):
    """The settings by which nodes are split, throughout a fit."""

    search: int  # EXACT, BINNED, BINS_ONLY or RANDOM
    criterion: int  # SQUARES, ENTROPY, ERRORS or POISSON
    max_depth: int  # at least 1
    # A node searches this many features, and the next as many only if none of them can split it.
    max_features: int
    min_rows_split: int  # at least 2
    min_rows_leaf: int
    boosting: bool  # if so, a split needs a positive gain, and every row is drawn exactly once
    # (n_orders, k) int32: shuffles of the features, or of some of them. A node's seed picks one
    # shuffle, and the position from which the node reads it.
    feature_orders: Array
    # (n_features,) int64: monotone constraints, for one target or two classes. With 1, a split's
    # right side may not have the lower value, and with -1 not the higher. A split of the present
    # values from the missing ones is exempt.
    signs: Array | None = None
    has_l1: bool = False  # may be set only with `boosting`; if it is not set, L1 is zero
    # The most leaves of a boosted tree, which is more than `max_depth`; or 0 for any number.
    # `training/pruning.py` cuts the weaker splits, unless the `Growth` itself `limits_leaves`.
    max_leaves: int = 0

    @property
    def least_rows(self) -> int:
        """The fewest rows that a node needs before it may be split."""
        return max(self.min_rows_split, 2 * self.min_rows_leaf)

    def moved(self, move: Callable[[Array], Array]) -> "Rule":
        """Return the same rule, with its arrays passed through `move`."""
        signs = None if self.signs is None else move(self.signs)
        return self._replace(feature_orders=move(self.feature_orders), signs=signs)


class Batch(NamedTuple):
    """Several trees that grow together, and the rows that each is trained on."""

    # (n_draws,) int64: the rows of one tree after another, each as `times << 32 | row`, where
    # `times` is how often the row's sums count. n_draws is below 2**31. An engine may reorder
    # the draws in place.
    draws: Array
    # The first frontier, with no padding. START, SIZE, TREE, SEED and TEST are set, the rest is 0.
    roots: Array
    limits: Array  # (n_trees, N_LIMITS) float64
    # (n_trees, n_levels) uint16: each tree's order of the category levels. The tree reads a level
    # as the code places[tree, LEVEL_START + level], and as the bin `code >> 8`. It takes a level
    # at MISSING_PLACE for missing.
    places: Array
    # With BINS_ONLY, other workers may hold more rows. Splits, WEIGHT and TOTAL are then those of
    # all the rows, and every worker has the same frontiers, but for START and SIZE. So a node
    # other than a root may have no rows on this worker.
    shard: Shard = WHOLE


class Derivatives(NamedTuple):
    """The hessians and gradients of one boosting round, as whole numbers of a unit each."""

    sums: Array  # (n_outputs, n_rows, 2) float64: the hessian (at least 1), the negative gradient
    # (3,) float64: the unit of the hessians, that of the gradients, and the weighted total loss.
    # A loss that has no kernel may append numbers that it needs for its leaves.
    scales: Array


# A pair of a query's rows counts 1 / (1 + CLOSENESS × the gap between their raw predictions).
CLOSENESS = 100.0


class Queries(NamedTuple):
    """A ranker's rows, listed query after query. `array/ranking.py` has the method."""

    rows: Array  # (n_rows,) int64: the row at each position of that list
    numbers: Array  # (n_rows,) int64: the query at each position
    starts: Array  # (n_queries + 1,) int64
    gains: Array  # (n_rows,) by position: multiples of `unit`, of which a query's highest is 1
    ideals: Array  # (n_queries,): the DCG of each query's best order, in units
    discounts: Array  # one for each top rank, and a last one for all the ranks below those
    cutoff: int  # the ranks that count in a DCG
    unit: float


class Game(NamedTuple):
    """Trees, with what is needed to compute their SHAP values. `array/shap.py` has the method.

    A *player* is a group of features that gets one SHAP value, such as those of one column.
    """

    trees: Trees  # each entry is what its leaf adds to an output, and lies between -2 and 2
    shares: Array  # (n_nodes,) float64: each node's share of its parent's weight; 1 at a root
    # (n_nodes,) uint32, with bit `output % OUTPUT_BITS` set if any leaf below adds to that output
    outputs: Array
    players: Array  # (n_features,) int64: the player that each feature belongs to
    points: Array  # (3, n_points) float64: t, 1 - t and the weights of a quadrature from 0 to 1
    n_players: int
    n_outputs: int
    depth: int  # the most splits on any path from a root to a leaf
    rounders: Rounders  # these make the sums the same in any order


class Trial(NamedTuple):
    """One tree, and the rows on which the permutation importance of each player is measured.

    The tree has at least one split. A row's error is the sum over the targets of
    (prediction - truth)², where each term is capped at 1.
    """

    tree: Trees  # the first entries of a leaf are its predictions, one for each target
    players: Array  # (n_features,) int64: the player that each feature belongs to
    n_players: int
    keys: Array  # (n_rows, n_features) int64
    truth: Array  # (n_rows, n_targets) float64
    weights: Array  # (n_rows,) float64
    rounders: Rounders  # these make the sums the same in any order


class Growth(Protocol):
    """The state of one batch while it grows. It keeps its histograms and work space to itself.

    `training/grower.py` calls `best_splits` and then `partition`, once for each depth.
    """

    # If this is set, the growth keeps to `Rule.max_leaves` by itself. Its frontiers are then final
    # only once the last is grown, may have nodes of no rows anywhere, and a leaf's rows may be in
    # any order.
    limits_leaves: bool

    def best_splits(self, nodes: Array, depth: int) -> Any:
        """Choose a split for every node that takes one. At depth 0, also set WEIGHT and TOTAL.

        The result means something only to `partition`, which must be called next. Until then the
        contents of `nodes` and of the draws are unspecified, as an engine may already have
        written some splits and moved some rows.
        """

    def partition(self, nodes: Array, splits: Any, depth: int) -> Array:
        """Write the splits into `nodes`, move rows stably to their sides, and return the children.

        In the children, the fields from START to TEST are set and the later ones are zero. The
        growth ends with an empty frontier, or at `Rule.max_depth`. In a forest, or if it has to
        keep to `Rule.max_leaves`, the caller may stop sooner. It may then also close both of two
        siblings, by setting SIZE to 0 and TEST to PURE: they take no split, and their rows stay as
        they are.
        """

    def draws(self) -> Array:
        """Return the draws as the last `partition` left them, with each node's at its START."""


class GrownTrees(NamedTuple):
    """The nodes of a grown batch: one tree after another, and each of them breadth first."""

    tree_sizes: Array  # (n_trees,) int64
    tests: Array  # (n_nodes,) int32: each split's TEST, and LEAF for any leaf
    thresholds: Array  # (n_splits,) int64
    leaf_starts: Array  # (n_leaves,) int32
    leaf_rows: Array  # (n_leaves,) int32
    leaf_weights: Array  # (n_leaves,) float64
    may_be_mixed: Array  # (n_leaves,) bool: false only for a leaf whose rows share one target


@runtime_checkable
class WholeGrowth(Growth, Protocol):
    """A `Growth` that can also grow its trees in one go, for a caller that needs no frontiers."""

    def grow_trees(self, rule: Rule, tick: Callable[[], None]) -> GrownTrees:
        """Return the trees that growth by frontiers gives, and leave the draws as that does.

        `tick` is called now and then, so that it can report progress or raise.
        """


class Engine(Protocol):
    """The operations in which a fit, a prediction or an explanation spends its time."""

    xp: Namespace  # the array library that it works with, such as NumPy or CuPy
    name: str  # its device, such as "cpu" or "cuda:0"
    n_threads: int  # the number of host threads that can usefully call it at once
    # Rows of `bins_by_row` are padded to span the fewest aligned runs of this many bytes.
    sector_bytes: int

    def scope(self) -> AbstractContextManager[Any]:
        """Return the context in which all use of the engine must happen.

        It makes the engine's device the current one, and keeps its threads alive.
        """

    def asarray(self, array: Array) -> Array:
        """Return an array from any device as a C-contiguous one on this engine's."""

    def free_bytes(self) -> int:
        """Return how much memory is left for new arrays."""

    def batch_draws(self) -> int:
        """Return the number of draws in a batch at which the engine runs best, if memory allows."""

    def work_bytes(self, table: EncodedTable, targets: Targets, rule: Rule, n_draws: int) -> int:
        """Estimate the most that `start` and its `Growth` allocate for a batch of `n_draws`."""

    def alone(self) -> "Engine":
        """Return an engine that starts no threads, for a caller that is one of `n_threads`."""

    def assign_bins(self, keys: Array, cuts: Array) -> Array:
        """Return the uint8 bins of (n_features, n_rows) int32 codes or int64 keys.

        A bin is the number of the feature's 255 `cuts` that lie below the key. The cuts ascend,
        and are padded with one less than the missing key, which therefore gets MISSING_BIN.
        """

    def count_draws(self, seeds: Array, n_rows: int, n_draws: int) -> Array:
        """Draw a bootstrap sample for each seed, and count how often each row is in it.

        Draw i is row `below(derive(seed, i), n_rows)`. The result is (n_seeds, n_rows) int32.
        """

    def level_sums(self, table: EncodedTable, targets: Targets, batch: Batch) -> Array:
        """Sum the weights and targets of each tree's rows by category level.

        The result is (n_trees, n_levels, 1 + n_channels) float64. The places are chosen from it,
        so only the shape of `batch.places` is read.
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
        """Compute what `define()` would: by a kernel if `loss` has one, or else by calling it.

        `raw_predictions` is (n_outputs, n_rows), and `y` and `weights` are float64.
        """

    def pair_sums(self, queries: Queries, raw_predictions: Array) -> Array:
        """Return (3, n_rows): 1 - its query's NDCG, and each row's negative gradient and hessian.

        `raw_predictions` is (n_rows,).
        """

    def add_steps(self, raw_predictions: Array, draws: Array, nodes: Array, steps: Array) -> None:
        """Add each leaf's step to `raw_predictions[TREE, row]`, for every row in the leaf.

        `nodes` holds all the frontiers of a round, and `steps` has a number for each node.
        """

    def find_leaves(self, trees: Trees, cells: Array) -> Array:
        """Return the leaf that each row reaches in each tree, as (n_rows, n_trees) int32.

        A leaf is given as the number of its node, counted from its tree's root. Here and in
        `add_leaves`, `cells` may be a `SparseBlock`.
        """

    def add_leaves(
        self, trees: Trees, cells: Array, totals: Array, mode: int, skip: Array | None = None
    ) -> None:
        """Add the entries of each row's leaves to the (n_rows, n_outputs) `totals`, in tree order.

        `mode` is VALUES, SHARES or VOTES. Where the (n_trees, n_rows) bool `skip` is set, that
        tree adds nothing to that row. The nodes of several trees may be interleaved, so an engine
        uses `tree_starts` only to find and count the roots. Interleaved trees all have the same
        `entry_starts`.
        """

    def shap_sums(self, game: Game, pairs: Array, cells: Array) -> Array:
        """Sum the SHAP values of some trees, as (2, n_outputs, n_players, n_rows) split sums.

        Each row of the (n, 2) int64 `pairs` names a tree that has a split, and an output to
        explain in it. `core/split_sums.py` explains the first axis of the result.
        """

    def error_rises(self, trial: Trial, rows: Array, shift: int) -> Array:
        """Measure how much the weighted error of `rows` rises when each player is permuted.

        Each row takes the player's features from the row that is `shift` further on in `rows`,
        wrapping around at the end. The result is (2, n_players) split sums.
        """
