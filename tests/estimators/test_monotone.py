"""`monotonic_cst` holds exactly, and costs no more accuracy than it does elsewhere."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.ensemble
import sklearn.tree
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_limits

import gputrees as gt
from tests.engines.choice import OTHERS, assert_same_trees, fit_on
from tests.export.runtimes import assert_same, in_onnx, in_sklearn, in_treelite
from tests.problems import weights_of

SIGNS = [1, -1, 0, 0]
GRADES = ["poor", "fair", "good", "fine", "best"]
FEW = {"n_estimators": 4, "random_state": 0}
EIGHT = [
    gt.DecisionTreeClassifier(random_state=0),
    gt.DecisionTreeRegressor(random_state=0),
    gt.RandomForestClassifier(**FEW),
    gt.RandomForestRegressor(**FEW),
    gt.ExtraTreesClassifier(**FEW),
    gt.ExtraTreesRegressor(**FEW),
    gt.GradientBoostingClassifier(**FEW, min_samples_leaf=3),
    gt.GradientBoostingRegressor(**FEW, min_samples_leaf=3),
]
choose = st.sampled_from


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def waves(n_rows=300, seed=0, missing=0.0):
    """A trend in the signs' directions, with waves that run against them."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    y = X[:, 0] + np.sin(12 * X[:, 0]) - X[:, 1] + np.cos(9 * X[:, 1]) * X[:, 2] + X[:, 3]
    y += 0.3 * rng.normal(size=n_rows)
    X[:, 1] = np.round(X[:, 1], 1)
    return np.where(rng.random(X.shape) < missing, np.nan, X), y


def constrained(model, X, y, weights=None, signs=SIGNS):
    model = clone(model).set_params(monotonic_cst=signs)
    return model.fit(X, y > np.median(y) if is_classifier(model) else y, weights)


def rising_outputs(model, X):
    """(n_rows, k): all that must rise with a column whose sign is 1."""
    if not is_classifier(model):
        return model.predict(X)[:, None]
    return np.column_stack([model.predict_proba(X) * [-1, 1], model.predict(X)])


def worst_fall(model, X, signs=SIGNS):
    """As some rows sweep through all the values of each constrained column, and beyond."""
    falls = [0.0]
    for column in np.flatnonzero(signs):
        values = np.unique(np.append(np.nan_to_num(X[:, column]), [-9, 9]))
        swept = np.repeat(X[:25], len(values), axis=0)
        swept[:, column] = np.resize(values, len(swept))
        outputs = rising_outputs(model, swept).reshape(len(X[:25]), len(values), -1)
        falls.append((-signs[column] * np.diff(outputs, axis=1)).max())
    return max(falls)


@each(EIGHT)
def test_a_constraint_removes_every_fall_and_keeps_the_trend(model):
    X, y = waves(missing=0.1)
    assert worst_fall(constrained(model, X, y, signs=None), X) > 0
    model = constrained(model, X, y)
    assert worst_fall(model, X) == 0
    assert worst_fall(model, X, [-1, 0, 0, 0]) > 0


@st.composite
def any_model(draw):
    model = clone(draw(choose(EIGHT)))
    choices = {
        "max_depth": [None, 2, 6],
        "max_leaf_nodes": [None, None, 12],
        "max_bins": [255, None, 8],
        "max_features": [None, 1],
        "min_samples_leaf": [1, 5],
        "ccp_alpha": [0.0, 0.002],
        "splitter": ["best", "random"],
        "voting": ["soft", "hard"],
        "class_weight": [None, "balanced"],
        "subsample": [1.0, 0.5],
        "learning_rate": [0.3, 1.0],
        "l1_regularization": [0.0, 0.5],
        "criterion": ["squared_error", "poisson"],
        "loss": ["squared_error", "absolute_error", "quantile", "huber", "poisson", "gamma"],
    }
    if is_classifier(model):
        choices |= {"criterion": ["gini", "entropy", "classification_error"], "loss": ["log_loss"]}
    names = [name for name in choices if name in model.get_params()]
    return model.set_params(**{name: draw(choose(choices[name])) for name in names})


@st.composite
def any_problem(draw):
    seed, n_rows = draw(st.integers(0, 999)), draw(choose([200, 4, 40]))
    X, y = waves(n_rows, seed, draw(choose([0.0, 0.3])))
    weights = weights_of(np.random.default_rng(seed), n_rows, draw(choose([None, "real"])))
    return X, np.exp(y) + draw(choose([0, 1e12])), weights, draw(choose([SIGNS, [-1, 1, 1, -1]]))


@settings(max_examples=150)
@given(any_model(), any_problem())
def test_no_option_breaks_a_constraint_by_even_one_bit(model, problem):
    X, y, weights, signs = problem
    assert worst_fall(constrained(model, X, y, weights, signs), X, signs) == 0


@pytest.mark.parametrize("other", OTHERS)
@each(
    [
        gt.RandomForestClassifier(2, criterion="entropy", max_depth=6),
        gt.ExtraTreesRegressor(2, max_depth=6, max_leaf_nodes=20),
        gt.GradientBoostingClassifier(3, max_depth=4, min_samples_leaf=3, subsample=0.7),
        gt.GradientBoostingRegressor(2, loss="quantile", max_depth=4, max_leaf_nodes=7),
    ]
)
def test_every_engine_clips_the_same_leaves(model, other):
    X, y = waves(150, missing=0.1)
    model = clone(model).set_params(monotonic_cst=SIGNS, random_state=0)
    data = (
        X,
        y > 0.5 if is_classifier(model) else y,
        weights_of(np.random.default_rng(0), 150, "real"),
    )
    assert_same_trees(fit_on(other, model, *data), fit_on("array", model, *data))


def grown_naively(X, y, depth):
    """A leaf is its rows' mask. A split is its column and two such trees."""

    def grow(rows, depth):
        splits = []
        for column in range(X.shape[1] * (depth > 0)):
            for value in np.unique(X[rows, column]):
                left, right = rows & (X[:, column] <= value), rows & (X[:, column] > value)
                if min(left.sum(), right.sum()) >= 10:
                    gap = y[right].mean() - y[left].mean()
                    if gap * SIGNS[column] >= 0:
                        splits.append((gap**2 * left.sum() * right.sum(), column, left, right))
        if not splits:
            return rows, None, ()
        _, column, *sides = max(splits, key=lambda split: split[0])
        return rows, column, [grow(side, depth - 1) for side in sides]

    return grow(np.ones(len(y), bool), depth)


def clipped_naively(tree, y, low=-np.inf, high=np.inf):
    rows, column, sides = tree
    if not sides:
        return rows * np.clip(y[rows].mean(), low, high)
    middle = np.mean([np.clip(y[side[0]].mean(), low, high) for side in sides])
    under, over, free = (low, middle), (middle, high), (low, high)
    bounds = {1: (under, over), -1: (over, under), 0: (free, free)}[SIGNS[column]]
    return sum(clipped_naively(side, y, *own) for side, own in zip(sides, bounds, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_trees_and_rounds_are_those_of_a_naive_search_and_clip(seed):
    X, y = waves(seed=seed)
    expected = clipped_naively(grown_naively(X, y, 4), y)
    shared = {"max_depth": 4, "min_samples_leaf": 10, "max_bins": None}
    booster = gt.GradientBoostingRegressor(1, learning_rate=1, l2_regularization=0, **shared)
    for model in (gt.DecisionTreeRegressor(**shared), booster):
        assert_allclose(constrained(model, X, y).predict(X), expected, atol=1e-10)


def test_class_shares_are_clipped_as_the_means_of_0_and_1_are():
    X, y = waves()
    y = 1.0 * (y > np.median(y))
    weights = weights_of(np.random.default_rng(0), len(y), "counts")
    shared = {"monotonic_cst": SIGNS, "max_depth": 4, "min_samples_leaf": 10, "random_state": 0}
    classifier = gt.DecisionTreeClassifier(**shared).fit(X, y, weights)
    regressor = gt.DecisionTreeRegressor(**shared).fit(X, y, weights)
    assert_allclose(classifier.predict_proba(X)[:, 1], regressor.predict(X), atol=2**-26)
    assert_array_equal(*(m.tree_.weighted_n_node_samples for m in (classifier, regressor)))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_sign_is_about_the_second_class_as_in_scikit_learn(criterion, sign):
    X, y = waves()
    X, y = X[:, :1].astype(np.float32), y > 0.5
    shared = {"criterion": criterion, "max_depth": 1, "monotonic_cst": [sign]}
    ours, theirs = (m.DecisionTreeClassifier(**shared).fit(X, y) for m in (gt, sklearn.tree))
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2**-26)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            gt.RandomForestRegressor(20, max_features=None),
            sklearn.ensemble.RandomForestRegressor(20),
        ),
        (
            gt.GradientBoostingRegressor(60),
            sklearn.ensemble.HistGradientBoostingRegressor(max_iter=60),
        ),
    ],
    ids=["forest", "boosting"],
)
@threadpool_limits.wrap(1, "openmp")
def test_the_held_out_error_is_close_to_scikit_learns(ours, theirs):
    (X, y), (X_new, y_new) = waves(1000), waves(1000, seed=1)
    models = (constrained(model.set_params(random_state=0), X, y) for model in (ours, theirs))
    error, their_error = (np.mean((model.predict(X_new) - y_new) ** 2) for model in models)
    assert error < 1.05 * their_error


@each(EIGHT)
@pytest.mark.parametrize("sign", [1, -1])
def test_missing_values_may_differ_from_the_rest_in_either_direction(model, sign):
    X = np.where(np.arange(100) < 40, np.nan, 1.0)[:, None]
    model = constrained(model, X, 1.0 * np.isnan(X[:, 0]), signs=[sign])
    missing, present = rising_outputs(model, [[np.nan], [1.0]])[:, 0]
    assert missing > present + 0.1


def test_signs_of_zero_change_nothing():
    X, y = waves()
    assert_same_trees(*(constrained(EIGHT[2], X, y, signs=signs) for signs in ([0] * 4, None)))


def test_signs_follow_their_columns_past_those_that_are_no_features():
    X, y = waves()
    frame = pd.DataFrame({"id": map(str, range(300)), "empty": np.nan, "b": X[:, 1], "a": X[:, 0]})
    frame["id"] = frame["id"].astype("category")
    model = constrained(EIGHT[7], frame, y, signs={"a": 1, "b": -1})
    expected = constrained(EIGHT[7], X[:, 1::-1], y, signs=[-1, 1])
    assert_array_equal(model.predict(frame), expected.predict(X[:, 1::-1]))


def graded(kind, ranks):
    codes = np.asarray(ranks)
    column = pd.Categorical.from_codes(codes, GRADES, ordered=True)
    arrow = pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), GRADES, ordered=True)
    return {
        "pandas": lambda: pd.DataFrame({"grade": column}),
        "numbers": lambda: pd.DataFrame({"grade": column.rename_categories([7, 3, 9, 1, 5])}),
        "intervals": lambda: pd.DataFrame({"grade": pd.cut(5 * codes + 1, range(0, 26, 5))}),
        "polars": lambda: pl.DataFrame({"grade": arrow.to_pylist()}, {"grade": pl.Enum(GRADES)}),
        "arrow": lambda: pa.table({"grade": pa.chunked_array([arrow[:2], arrow[2:]])}),
        "pandas on arrow": lambda: pd.DataFrame({"grade": pd.arrays.ArrowExtensionArray(arrow)}),
    }[kind]()


@pytest.mark.parametrize(
    "kind", ["pandas", "numbers", "intervals", "polars", "arrow", "pandas on arrow"]
)
def test_an_ordered_category_is_its_ranks_even_at_a_level_that_no_row_had(kind):
    ranks = np.random.default_rng(0).choice([-1, 0, 1, 3, 4], 200)
    y, everything = np.array([0.0, 2, 9, 1, 5, 7])[ranks], np.arange(-1, 5)
    model = constrained(EIGHT[1], graded(kind, ranks), y, signs={"grade": 1})
    as_numbers = [np.where(each < 0, np.nan, each)[:, None] for each in (ranks, everything)]
    expected = constrained(EIGHT[1], as_numbers[0], y, signs=[1]).predict(as_numbers[1])
    assert_array_equal(model.predict(graded(kind, everything)), expected)
    assert len(set(expected)) == 4


@each([EIGHT[2], EIGHT[5], EIGHT[6]])
def test_a_model_is_saved_exported_and_continued_with_its_constraints(model, tmp_path):
    X, y = waves(missing=0.1)
    frame = graded("pandas", np.nan_to_num(5 * X[:, 0], nan=-1).astype(int)).assign(x=X[:, 1])
    signs = {"grade": 1, "x": -1}
    fitted = constrained(model, frame, y, signs=signs)
    for runtime in (in_treelite, in_onnx):
        assert_same(runtime, fitted, frame)
    if not hasattr(model, "loss"):  # scikit-learn's trees take no category splits.
        assert_same(in_sklearn, constrained(model, X, y), X)
    fitted.save(tmp_path / "model")
    longer = constrained(clone(model).set_params(n_estimators=6), frame, y, signs=signs)
    for copy in (gt.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert copy.monotonic_cst == signs
        assert gt.same_model(copy, fitted)
        copy.set_params(n_estimators=6, warm_start=True)
        copy.fit(frame, y > np.median(y) if is_classifier(model) else y)
        assert gt.same_model(copy, longer)


@each([EIGHT[3], EIGHT[7]])
def test_a_warm_start_may_drop_a_constraint_but_not_add_one(model):
    X, y = waves()
    model = constrained(model, X, y).set_params(warm_start=True, n_estimators=6)
    model.set_params(monotonic_cst=[1, 0, 0, 0]).fit(*waves(seed=1))
    assert worst_fall(model, X, [1, 0, 0, 0]) == 0
    for signs in (SIGNS, [-1, 0, 0, 0]):
        with pytest.raises(ValueError, match="trees so far were not held to"):
            model.set_params(monotonic_cst=signs, n_estimators=8).fit(X, y)


def test_each_alpha_of_the_pruning_path_cuts_a_constrained_tree():
    X, y = waves(100)
    tree = gt.DecisionTreeClassifier(monotonic_cst=SIGNS, min_samples_leaf=3, random_state=0)
    path = tree.cost_complexity_pruning_path(X, y > 0.5)
    assert_allclose(path.impurities[-1], gt.gini(np.bincount(y > 0.5)))
    assert tree.set_params(ccp_alpha=path.ccp_alphas[-1]).fit(X, y > 0.5).get_n_leaves() == 1


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (EIGHT[0], [0, 1, 2]),
        (EIGHT[6], [0, 1, 2]),
        (EIGHT[3], np.eye(3)[:, :2]),
        (EIGHT[2], np.zeros((3, 2), int)),
    ],
    ids=["classes", "boosted classes", "targets", "label columns"],
)
def test_more_than_one_output_is_refused(model, y):
    with pytest.raises(ValueError, match="one target or two classes"):
        clone(model).set_params(monotonic_cst=[1, 0, 0]).fit(np.eye(3), y)


@pytest.mark.parametrize(
    ("signs", "message"),
    [
        ([1], r"shape \(1,\), but X has 4 columns"),
        ([1, 0.8, 0, 0], "holds 0.8"),
        ({"x": "up"}, "holds 'up'"),
        ({"z": 1}, "names 'z', but X has no such column"),
        ({"text": 1}, "'text' holds categories that have no single order"),
        ({"unordered": -1}, "'unordered' holds categories"),
        ({"declared": 1}, "'declared' holds categories"),
        (1, "must be array-like, dict or None"),
    ],
)
def test_signs_that_cannot_apply_are_refused(signs, message):
    X = pd.DataFrame({"x": [1, 2], "text": ["a", "b"], "declared": [1, 2]})
    X["unordered"] = X["text"].astype("category")
    with pytest.raises(ValueError, match=message):
        gt.DecisionTreeRegressor(monotonic_cst=signs, categorical_features=["declared"]).fit(
            X, [0, 1]
        )


def test_arrow_chunks_in_different_orders_are_refused():
    chunks = [pa.DictionaryArray.from_arrays([0, 1], list(s), ordered=True) for s in ("ab", "ba")]
    with pytest.raises(ValueError, match="no single order"):
        constrained(EIGHT[1], pa.table({"x": pa.chunked_array(chunks)}), np.arange(4), signs=[1])
