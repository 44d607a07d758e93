import sys
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.metrics import mean_squared_error

from gputrees import (
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    RandomForestClassifier,
    plot_importances,
    plot_loss,
    plot_tree,
)
from tests.display.models import fit_trips

PLOTS = [plot_tree, plot_importances, plot_loss]


def words(artists):
    return [artist.get_text() for artist in artists]


def test_every_estimator_draws_on_the_axes_given(model):
    for plot, ax in zip(PLOTS, plt.subplots(3, figsize=(9, 12))[1], strict=True):
        options = {"max_depth": 1} if plot is plot_tree else {}
        assert plot(model, ax=ax, **options) is ax
        assert ax.has_data()
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize("size", [None, (6.4, 4.8)])
def test_words_stay_in_their_boxes_and_boxes_apart(crowded, size):
    ax = plot_tree(crowded, ax=size and plt.subplots(figsize=size)[1])
    ax.figure.draw_without_rendering()
    boxes = [patch.get_window_extent() for patch in ax.patches]
    assert len(boxes) >= 7
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    for box, text in zip(boxes, ax.texts, strict=True):
        assert box.padded(1).count_contains(text.get_window_extent().corners()) == 4
        assert ax.figure.bbox.count_contains(box.corners()) == 4


def test_a_whole_chain_is_an_outline_of_ordinary_size(chain):
    assert len(plot_tree(chain).texts) == 7
    ax = plot_tree(chain, max_depth=None)
    assert len(ax.collections[0].get_offsets()) == 2399
    assert "lower max_depth" in ax.get_title()
    assert ax.figure.get_size_inches().max() < 12


def test_names_are_drawn_as_they_are_written(awkward):
    model, shown = awkward
    tree, bars = plot_tree(model), plot_importances(model)
    for ax in (tree, bars):
        ax.figure.draw_without_rendering()
    assert words(bars.get_yticklabels()) == [shown]
    assert shown in tree.texts[0].get_text()
    assert not any(text.get_parse_math() for text in [*tree.texts, *bars.get_yticklabels()])


def test_bars_are_the_largest_importances_and_the_rest_are_counted(crowded):
    ax = plot_importances(crowded, max_features=2)
    assert [bar.get_width() for bar in ax.patches] == sorted(crowded.feature_importances_)[:0:-1]
    assert "not shown: 1 column" in ax.get_xlabel()


def test_long_names_are_shortened_but_stay_distinct(crowded):
    names = words(plot_importances(crowded).get_yticklabels())
    assert len(set(names)) == 3
    assert max(map(len, names)) < 45


def test_a_booster_shows_both_losses_and_the_round_kept():
    model = fit_trips(GradientBoostingRegressor, n_estimators=200, n_iter_no_change=3)
    training, validation, kept = plot_loss(model).lines
    np.testing.assert_array_equal(training.get_ydata(), model.loss_history_)
    np.testing.assert_array_equal(validation.get_ydata(), model.validation_history_)
    assert kept.get_xdata()[0] == model.n_estimators_


def test_a_tree_shows_the_loss_that_each_max_depth_gives():
    X, y = np.arange(30)[:, None], np.random.default_rng(0).random(30)
    losses = plot_loss(DecisionTreeRegressor().fit(X, y)).lines[0].get_ydata()
    trees = [DecisionTreeRegressor(max_depth=depth).fit(X, y) for depth in range(len(losses))]
    expected = [mean_squared_error(y, tree.predict(X)) for tree in trees]
    np.testing.assert_allclose(losses, expected, atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_models_without_splits_are_drawn():
    stumps = fit_trips(RandomForestClassifier, max_depth=0)
    empty = fit_trips(GradientBoostingRegressor, n_estimators=0)
    for ax in [*(plot(stumps) for plot in PLOTS), plot_importances(empty), plot_loss(empty)]:
        ax.figure.draw_without_rendering()


@pytest.mark.parametrize("plot", PLOTS)
def test_without_matplotlib_the_error_names_the_extra(plot, chain, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"pip install.*\[plot\]"):
        plot(chain)


def test_a_loss_function_has_no_loss_to_draw():
    model = GradientBoostingRegressor(2, loss=lambda y, raw: (raw - y, raw * 0 + 1))
    with pytest.raises(ValueError, match="no loss to draw"):
        plot_loss(model.fit([[0], [1]], [0, 1]))


def test_a_picture_takes_names_for_columns_and_for_each_label_column():
    forest = RandomForestClassifier(1, bootstrap=False).fit([[0], [1]], [[0, 5], [1, 6]])
    ax = plot_tree(forest, feature_names=["age"], class_names=[["a", "b"], ["c", "d"]])
    assert ax.texts[-1].get_text() == "age > 0.5\n[100% b], [100% d]\n1 row"
