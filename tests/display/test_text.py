import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.tree import export_graphviz

from gputrees import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestRegressor,
    export_text,
    load,
)
from tests.display.models import fit_trips


def conditions(X, y, **more):
    lines = export_text(DecisionTreeRegressor().fit(X, y), **more).splitlines()[2:]
    return [line.split("|- ")[1].rsplit(": ", 1)[0] for line in lines]


def test_a_small_tree_reads_in_full():
    X = pd.DataFrame({"fare": [1.0, 2.0, 4.0, np.nan]})
    text = export_text(DecisionTreeClassifier().fit(X, ["low", "high", "high", "low"]))
    assert text.splitlines() == [
        "Tree: depth 1, 2 leaves",
        "all: 50% high, 50% low (4 rows)",
        "|- fare <= 1.5 or missing: 100% low (2 rows)",
        "|- fare > 1.5: 100% high (2 rows)",
    ]
    assert repr(text) == text


def test_names_replace_those_of_the_columns_and_classes():
    tree = DecisionTreeClassifier(max_depth=1).fit([[0], [0], [1], [1], [1]], [0, 0, 0, 1, 1])
    text = export_text(tree, feature_names=np.array(["age"]), class_names=("no", "yes"))
    assert text.splitlines()[1:] == [
        "all: 60% no, 40% yes (5 rows)",
        "|- age <= 0.5: 100% no (2 rows)",
        "|- age > 0.5: 33% no, 67% yes (3 rows)",
    ]
    for wrong in ({"feature_names": "a"}, {"class_names": ["no"]}, {"class_names": True}):
        with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be a list of"):
            export_text(tree, **wrong)


def test_each_label_column_has_its_own_shares():
    tree = DecisionTreeClassifier().fit([[0], [1]], [[0, 5], [1, 5]])
    assert "all: [50% class 0, 50% class 1], [100% class 5] (2 rows)" in export_text(tree)
    assert "[100% b], [100% c] (1 row)" in export_text(tree, class_names=[["a", "b"], ["c"]])
    assert "2 columns, with 2, 1 classes" in tree.describe()


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, csr_array])
@pytest.mark.parametrize("kind", [RandomForestRegressor, GradientBoostingRegressor])
def test_only_columns_that_had_missing_values_say_where_those_go(kind, container):
    def said_of(model):
        lines = export_text(model, feature_names=["a", "b", "c"]).splitlines()
        return {line.split("|- ")[1][0] for line in lines if "or missing" in line}

    X = np.random.default_rng(0).normal(size=(200, 3))
    y, X[:9, 1] = X.sum(axis=1), np.nan
    model = kind(1, random_state=0, warm_start=True).fit(container(X), y)
    assert said_of(model) == said_of(pickle.loads(pickle.dumps(model))) == {"b"}
    X[:9, 1], X[:9, 2] = 0, np.nan
    assert said_of(model.set_params(n_estimators=2).fit(container(X), y)) == {"b", "c"}


def test_a_model_that_does_not_know_its_missing_values_says_it_of_every_split():
    released = Path(__file__).parents[1] / "storage/version1/DecisionTreeRegressor.safetensors"
    lines = export_text(load(released)).splitlines()
    assert any("time" in line and "or missing" in line for line in lines)


def test_graphviz_shows_a_category_split_as_its_levels():
    X = pd.DataFrame({"city": ["Oslo", 'R"o<me\\', "Bern", "Bern"], "fare": [1, 2.5, 1, 2.5]})
    tree = DecisionTreeRegressor().fit(X, [0, 0, 8, 9])
    dot = export_graphviz(tree, feature_names=X.columns)
    assert "city <= {Oslo, R&quot;o&lt;me&#92;}" in dot and "fare <= 1.75" in dot
    thresholds = tree.tree_.threshold
    assert np.isnan([round(each, 2) for each in thresholds]).tolist().count(True) == 1
    assert np.isnan(thresholds[0]) and type(thresholds + 1) is type(thresholds[:]) is np.ndarray


def test_every_estimator_prints_a_line_for_each_node_with_its_names(model):
    text = export_text(model, max_depth=None)
    assert len(text.splitlines()) == 1 + model.trees_.tree_starts[1]
    assert "city in {Oslo}" in text


def test_tree_picks_one_of_a_forest():
    forest = fit_trips(RandomForestRegressor)
    title, *lines = export_text(forest, tree=-2).splitlines()
    assert title.startswith("Tree 3 of 5:")
    assert lines == export_text(forest.estimators_[3]).splitlines()[1:]


def test_a_boosted_tree_says_which_class_it_adds_to():
    model = GradientBoostingClassifier(2).fit(np.arange(6)[:, None], list("aabbcc"))
    assert "adds to the logit of b" in export_text(model, tree=4)
    assert "adds to the log-odds of tip" in export_text(fit_trips(GradientBoostingClassifier))


def test_thresholds_are_exact_and_in_the_terms_of_their_column():
    days = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-03"])})
    assert conditions(days, [0, 1, 1]) == ["day <= 2024-01-02", "day > 2024-01-02"]
    assert conditions(np.array([[2**60], [2**60 + 2]]), [0, 1])[0].startswith(f"x0 <= {2**60 + 1}")


def test_a_split_of_present_from_missing_says_so():
    assert conditions([[3.0], [np.nan]], [0, 1]) == ["x0 is present", "x0 is missing"]
    cities = pd.DataFrame({"city": ["Oslo", None]})
    assert conditions(cities, [0, 1]) == ["city in {Oslo}", "city is missing"]


def test_a_branch_lists_only_the_levels_that_can_reach_it():
    X = pd.DataFrame({"city": ["a", "b, c", "d", None]})
    assert conditions(X, [0, 1, 9, 9]) == [
        'city in {a, "b, c"}',
        "city in {a}",
        'city in {"b, c"}',
        "city in {d} or missing",
    ]


def test_several_targets_and_large_offsets_stay_apart():
    tree = DecisionTreeRegressor().fit([[0], [1]], [[1e9, 0], [1e9 + 1, 1e-9]])
    assert "1000000001, 1e-09 (1 row)" in export_text(tree)


def test_a_chain_is_cut_short_unless_asked_for_and_its_lines_stay_short(chain):
    assert "1,194 more splits" in export_text(chain)
    lines = export_text(chain, max_depth=None).splitlines()
    assert len(lines) == 2400
    assert max(map(len, lines)) < 130
    assert any("[depth 1199]" in line for line in lines)


def test_many_classes_and_levels_are_counted_rather_than_listed(crowded):
    text = export_text(crowded)
    assert "+297 more (3,000 rows)" in text
    assert max(map(len, text.splitlines())) < 250
    assert export_text(crowded, max_depth=1, max_levels=None).count("shop ") == 1502


def test_a_name_cannot_forge_a_line_or_a_terminal_code(awkward):
    model, shown = awkward
    lines = export_text(model).splitlines()
    assert len(lines) == 4
    assert all(line.isprintable() for line in lines)
    assert any(f"{shown} in {{{shown}}}" in line and f"100% {shown}" in line for line in lines)


@pytest.mark.parametrize(
    "arguments", [{"tree": 1}, {"tree": 0.0}, {"max_depth": -1}, {"max_levels": 0}]
)
def test_an_impossible_argument_is_named(chain, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        export_text(chain, **arguments)


def test_what_has_no_tree_is_refused(chain):
    with pytest.raises(NotFittedError):
        export_text(DecisionTreeClassifier())
    with pytest.raises(TypeError, match="Pipeline"):
        export_text(make_pipeline(chain))
    with pytest.raises(ValueError, match="0 trees"):
        export_text(fit_trips(GradientBoostingRegressor, n_estimators=0))
