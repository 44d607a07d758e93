"""Each export takes a ranker, or says which do."""

import numpy as np
import pytest

import gputrees
from tests.estimators.test_ranker import GROUPS, X_NEW, X, Y, ranker
from tests.export.runtimes import assert_same, in_onnx, in_treelite


@pytest.fixture(scope="module")
def model():
    return ranker().fit(X, Y, groups=GROUPS)


@pytest.mark.parametrize("runtime", [in_onnx, in_treelite])
def test_an_exported_ranker_predicts_the_same(runtime, model):
    assert_same(runtime, model, X_NEW)


def test_a_ranker_is_explained_against_background_rows(model):
    found = gputrees.shap_explainer(model, X[:20])(X_NEW[:9])
    np.testing.assert_allclose(found.values.sum(1) + found.base_values, model.predict(X_NEW[:9]))


def test_scikit_learn_has_no_ranker_to_export_to(model):
    with pytest.raises(TypeError, match="For boosting, use to_onnx"):
        gputrees.to_sklearn(model)
