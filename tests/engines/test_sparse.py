"""A sparse table gives the model and the predictions of its dense copy, on every engine."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone, is_regressor

import gputrees as gt
from gputrees.binning.bins import Binning, encode
from gputrees.core.keys import MISSING_CODE
from gputrees.engines.array import ArrayEngine
from gputrees.engines.contract import CODE_COLUMN, HAS_MISSING, MISSING_BIN, N_BINS, VALUE_START
from gputrees.engines.cpu import CpuEngine
from gputrees.engines.small import SmallBatchEngine
from gputrees.tables import read_training_table
from tests.engines.choice import OTHERS, assert_same_trees, fit_on, using
from tests.engines.test_same_bits import MORE, boosters, choose, forests
from tests.problems import classes_of, weights_of

ENGINES = ["array", *OTHERS]
EXAMPLES = {"array": 15, "cpu": 60}
VALUES = {
    "ones": lambda rng, n: np.ones(n),
    "counts": lambda rng, n: rng.geometric(0.5, n),
    "signed": lambda rng, n: rng.integers(-3, 4, n),
    "positive": lambda rng, n: rng.random(n),
    "negative": lambda rng, n: -rng.exponential(size=n),
    "normal": lambda rng, n: rng.normal(size=n),
    "outliers": lambda rng, n: rng.normal(size=n) + 1e4 * rng.choice([0, 1, -1], n, p=TAILS),
}
TAILS = [0.98, 0.01, 0.01]


@pytest.fixture
def always_sparse():
    """Take the sparse path at any density and for any size of block."""
    with (
        mock.patch("gputrees.tables.sparse._MOST_DENSITY", 1.0),
        mock.patch("gputrees.model.prediction.SMALL_BYTES", 0),
    ):
        yield


def matrix_of(rng, n_rows, columns, missing=0.0, dtype="f8"):
    """Each column is a kind of value and a density. Some of the stored cells are zeros."""
    cells, is_stored = np.zeros((2, n_rows, len(columns)))
    for at, (kind, density) in enumerate(columns):
        is_stored[:, at] = rng.random(n_rows) < density
        values = np.where(rng.random(n_rows) < missing, np.nan, VALUES[kind](rng, n_rows))
        cells[:, at] = np.where(rng.random(n_rows) < 0.05 * (density < 1), -0.0, values)
    where = is_stored.nonzero()
    return csr_array((cells[where].astype(dtype), where), shape=cells.shape)


def signal_of(rng, matrix):
    cells = np.tanh(np.nan_to_num(matrix.toarray(), nan=2.0))
    return cells @ rng.normal(size=matrix.shape[1]) + rng.normal(size=matrix.shape[0]) / 2


@st.composite
def matrices(draw, most_rows):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows = min(draw(choose([200, 2, 9, 40, 700, 1500])), most_rows)
    column = st.tuples(choose(list(VALUES)), choose([0.05, 0.3, 0.01, 0.7, 1.0, 0.0]))
    columns = draw(st.lists(column, min_size=1, max_size=12)) * draw(choose([1, 1, 5]))
    form = draw(choose([0.0, 0.0, 0.2, 0.95])), draw(choose(["f4", "f8"]))
    return rng, matrix_of(rng, n_rows, columns, *form), matrix_of(rng, 30, columns, *form)


def documents(n_rows, n_words, length, seed=0):
    """Rows of weighted words, of which a few are common and most are rare."""
    rng = np.random.default_rng(seed)
    words = (n_words ** rng.random(n_rows * length)).astype(int)
    cells = rng.random(len(words)), (np.arange(n_rows).repeat(length), words)
    matrix = csr_array(cells, shape=(n_rows, n_words))
    return matrix, matrix @ rng.normal(size=n_words)


def outputs(engine, model, X):
    with using(engine):
        return getattr(model, "predict_proba", model.predict)(X), model.apply(X)


def assert_as_dense(engine, estimator, X, y, weights=None, X_new=None):
    expected = fit_on("cpu", estimator, X.toarray(), y, weights)
    model = fit_on(engine, estimator, X, y, weights)
    assert_same_trees(model, expected)
    X_new = X if X_new is None else X_new
    wanted = outputs("cpu", expected, X_new.toarray())
    for found, dense in zip(outputs(engine, model, X_new), wanted, strict=True):
        assert_array_equal(found, dense, strict=True)
    return model, expected


@pytest.mark.usefixtures("always_sparse")
@settings(max_examples=80 * MORE, phases=[Phase.generate])
@given(matrices(3000), choose([255, 255, 2, 17, 100]), st.booleans())
def test_stored_cells_get_the_bins_and_codes_of_the_dense_table(problem, max_bins, bins_only):
    engine, binning = ArrayEngine(), Binning(max_bins, bins_only)
    matrix = problem[1][:, np.flatnonzero(~np.isnan(problem[1].toarray()).all(axis=0))]
    if not matrix.shape[1]:
        return
    table, dense = (
        encode(engine, read_training_table(X), binning) for X in (matrix, matrix.toarray())
    )
    stored, sizes = table.sparse, np.diff(table.sparse.starts)
    for feature, (own, wanted) in enumerate(zip(table.columns, dense.columns, strict=True)):
        cells = slice(stored.starts[feature], stored.starts[feature + 1])
        bins = np.full(matrix.shape[0], stored.zero_bins[feature])
        codes = np.full(matrix.shape[0], stored.zero_codes[feature])
        bins[stored.rows[cells]], codes[stored.rows[cells]] = (
            stored.bins[cells],
            stored.codes[cells],
        )
        assert_array_equal(bins, dense.bins[feature])
        if wanted[CODE_COLUMN] >= 0:
            assert_array_equal(codes, dense.codes[:, wanted[CODE_COLUMN]])
        if wanted[VALUE_START] >= 0:
            used = (
                np.unique(codes[codes != MISSING_CODE])
                if not bins_only
                else np.arange(own[N_BINS] - 1)
            )
            found = table.values[own[VALUE_START] + used]
            assert_array_equal(found, dense.values[wanted[VALUE_START] + used])
        assert (MISSING_BIN in bins) == own[HAS_MISSING] == wanted[HAS_MISSING]
    assert sizes.sum() == np.count_nonzero(matrix.data)


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("models", [forests, boosters], ids=["forests", "boosting"])
@pytest.mark.parametrize("name", ENGINES)
def test_any_sparse_table_gives_the_model_of_its_dense_copy(name, models):
    @settings(max_examples=EXAMPLES.get(name, 4) * MORE, phases=[Phase.generate])
    @given(st.data())
    def check(data):
        rng, X, X_new = data.draw(matrices({"cpu": 1500, "array": 700}.get(name, 100)))
        estimator, y = data.draw(models(signal_of(rng, X)))
        has_one_output = y.ndim == 1 and (is_regressor(estimator) or len(set(y)) == 2)
        if has_one_output and data.draw(choose([False, False, True])):
            estimator.set_params(monotonic_cst=rng.integers(-1, 2, X.shape[1]))
        if models is boosters:
            estimator.set_params(max_features_per_tree=data.draw(choose([None, None, 0.6])))
        weights = weights_of(rng, len(y), data.draw(choose([None, "counts", "real"])))
        assert_as_dense(name, estimator, X, y, weights, X_new)

    check()


WIDE = [
    gt.RandomForestClassifier(3),
    gt.ExtraTreesRegressor(2, max_features="sqrt", min_samples_leaf=2),
    gt.DecisionTreeRegressor(max_depth=12),
    gt.GradientBoostingClassifier(3),
    gt.GradientBoostingClassifier(2, max_depth=4, max_leaf_nodes=9, min_samples_leaf=1),
    gt.GradientBoostingRegressor(3, max_depth=None, max_leaf_nodes=12, min_samples_leaf=3),
    gt.GradientBoostingRegressor(3, max_features=7, min_samples_leaf=5, subsample=0.7),
]


@pytest.mark.parametrize("estimator", WIDE, ids=lambda estimator: type(estimator).__name__)
def test_threads_and_chunk_sizes_do_not_change_a_model_of_words(estimator):
    X, y = documents(900, 1500, 25)
    y = classes_of(y, 3) if hasattr(estimator, "predict_proba") else y
    _, expected = assert_as_dense(CpuEngine(1), estimator.set_params(random_state=0), X, y)
    for engine in (CpuEngine(2), CpuEngine(5), ArrayEngine(chunk_size=2000)):
        assert_same_trees(fit_on(engine, estimator, X, y), expected)


@pytest.mark.parametrize("name", ENGINES)
def test_out_of_bag_scores_and_early_stopping_are_those_of_the_dense_table(name, always_sparse):
    X, y = documents(120, 1100, 6)
    y, weights = classes_of(y, 2), weights_of(np.random.default_rng(0), 120, "counts")
    forest = gt.RandomForestClassifier(25, max_depth=2, oob_score=True, random_state=0)
    model, expected = assert_as_dense(name, forest, X, y, weights)
    assert_array_equal(model.oob_decision_function_, expected.oob_decision_function_)
    booster = gt.GradientBoostingClassifier(
        4, max_depth=2, min_samples_leaf=3, n_iter_no_change=2, random_state=0
    )
    model, expected = assert_as_dense(name, booster, X, y)
    assert_array_equal(model.validation_history_, expected.validation_history_)


@pytest.mark.parametrize("name", ["array", "cpu"])
@pytest.mark.parametrize("kind", [gt.RandomForestRegressor, gt.GradientBoostingRegressor])
def test_a_warm_start_on_rows_with_other_words_is_that_of_the_dense_tables(name, kind):
    (first, y), (second, y_second) = documents(300, 4000, 8), documents(300, 4000, 8, seed=1)
    found = []
    for form in (csr_array, csr_array.toarray):
        model = kind(2, max_depth=4, min_samples_leaf=2, warm_start=True, random_state=0)
        with using(name):
            model.fit(form(first), y).set_params(n_estimators=4).fit(form(second), y_second)
            found.append((model, model.predict(form(second))))
    assert_same_trees(found[0][0], found[1][0])
    assert_array_equal(found[0][1], found[1][1])


@pytest.mark.parametrize("name", ["array", "cpu"])
@pytest.mark.parametrize(
    "options", [{}, {"max_features": 5}, {"max_bins": None, "max_features": 9}]
)
def test_interaction_constraints_give_the_dense_tables_model(name, options):
    X, y = documents(300, 200, 6)
    sets = [list(range(0, 200, 7)), list(range(1, 200, 2)), [2, 4], list(range(30))]
    booster = gt.GradientBoostingRegressor(
        8, learning_rate=1.0, min_samples_leaf=1, interaction_cst=sets, random_state=0, **options
    )
    assert_as_dense(name, booster, X, y)


@pytest.mark.parametrize("max_leaf_nodes", [2, 7, 300])
def test_leaves_of_equal_gain_are_split_in_the_dense_tables_order(max_leaf_nodes, always_sparse):
    bits = np.arange(512)[:, None] >> np.arange(9) & 1
    booster = gt.GradientBoostingRegressor(
        1, max_depth=None, max_leaf_nodes=max_leaf_nodes, min_samples_leaf=1, l2_regularization=0
    )
    assert_as_dense("cpu", booster.set_params(random_state=0), csr_array(bits), bits.sum(axis=1))


def test_sparse_rows_are_predicted_without_kernels_as_dense_ones_are():
    X, y = documents(400, 900, 8)
    forest = gt.RandomForestClassifier(3, max_depth=5, random_state=0).fit(X, classes_of(y, 3))
    wanted = outputs("cpu", forest, X.toarray())
    for found, dense in zip(outputs(SmallBatchEngine(), forest, X), wanted, strict=True):
        assert_array_equal(found, dense, strict=True)


def test_a_sparse_table_is_refused_for_its_stored_cells_and_not_for_its_shape():
    (X, y), engine = documents(2000, 900, 30), ArrayEngine()
    needed = 64 * 2000 + 17 * X.nnz
    with (
        mock.patch.object(engine, "free_bytes", lambda: needed - 1),
        pytest.raises(MemoryError, match=f"needs at least {needed:,} bytes"),
    ):
        fit_on(engine, gt.RandomForestRegressor(1), X, y)


def test_a_sparse_table_with_a_category_gives_the_dense_tables_model():
    X, y = documents(400, 300, 5)
    X.data = np.ceil(3 * X.data)
    booster = gt.GradientBoostingRegressor(2, categorical_features=[1], random_state=0)
    assert_as_dense("cpu", booster, X, y)


def test_explanations_and_quantiles_of_sparse_rows_are_those_of_dense_ones():
    X, y = documents(400, 900, 8)
    forest = gt.RandomForestRegressor(3, max_depth=4, keep_targets=True, random_state=0).fit(X, y)
    assert_array_equal(forest.shap_values(X), forest.shap_values(X.toarray()))
    assert_array_equal(*(forest.predict_quantiles(rows, 0.3) for rows in (X, X.toarray())))


@pytest.mark.parametrize(
    "estimator",
    [
        gt.RandomForestRegressor(2, max_features="sqrt", max_depth=12, max_samples=0.4),
        gt.GradientBoostingRegressor(2, n_iter_no_change=2),
    ],
    ids=["forest", "boosting"],
)
def test_the_memory_of_a_fit_and_a_prediction_follows_the_stored_cells(estimator):
    X, y = documents(8000, 30_000, 40)
    with using(CpuEngine(1)):
        clone(estimator).fit(X[:2000], y[:2000]).predict(X[:2000])  # Kernels are loaded once.
        tracemalloc.start()
        try:
            clone(estimator).fit(X, y).predict(X)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 150 * X.nnz < np.prod(X.shape) / 5
