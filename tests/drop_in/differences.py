"""Why scikit-learn's tests fail here. Each kind of difference is a row of docs/migrating.md."""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "migrating.md"
_ANY_TEST = ".*"
_OTHER_WORDS = "Regex pattern did not match"

# For each kind: patterns of a test's name without "test_", and of the error that it must give.
KINDS = {
    "the absolute error criterion": [(_ANY_TEST, r"'criterion' parameter .* Got 'absolute_error'")],
    "the values of splits under `monotonic_cst`": [
        ("[1n]d_tree_nodes_values", r"AssertionError: assert (array|np.float32)\(.* [<>]= "),
    ],
    "the exponential loss": [(_ANY_TEST, r"'loss\\?' parameter .* Got \\?'exponential")],
    "boosting's `init`, `monitor` and `criterion`": [
        (_ANY_TEST, "Boost.* unexpected keyword argument '(init|monitor|criterion)'"),
        ("criterion_param_deprecation", "DID NOT WARN"),
    ],
    "boosting's in-bag and out-of-bag scores": [
        (_ANY_TEST, "GradientBoosting.* no attribute '(oob_improvement|oob_scores?|train_score)_'"),
    ],
    "boosting's defaults": [
        ("(squared|binomial|multinomial)_error_exact_backward_compat", "Not equal to tolerance"),
        ("gradient_boosting_validation_fraction", "assert 100 != 100"),
    ],
    "private and undocumented parts": [
        (
            _ANY_TEST,
            "no attribute '(_loss|_sample_weight|_n_samples_bootstrap|_set_oob_score_and_attributes"
            "|capacity)'",
        ),
        ("validate_y_class_weight", "has no setter"),
        ("build_pruned_tree_.*", "expected sklearn.tree._tree.Tree"),
        ("check_inputs_predict_stages", "must be real number"),
        ("mse_criterion_object_segfault_smoke_test", "'criterion' parameter"),
    ],
    "the wording of messages": [
        (
            "unfitted_feature_importances|forest_oob_(warning|score_requires_bootstrap)",
            _OTHER_WORDS,
        ),
        (
            "max_samples_bootstrap|shape_y|class_weight_errors|min_sample_split_1_error",
            _OTHER_WORDS,
        ),
        ("(multiclass|multiple_output|bad_monotonic_cst)_raises", _OTHER_WORDS),
        ("error|poisson_y_positive_check|warm_start_equal_n_estimators", _OTHER_WORDS),
        ("(more_)?verbose_output", "Iter"),
    ],
    "fewer warnings": [
        ("class_weight_errors", "DID NOT WARN"),
        ("friedman_mse_deprecation", "DID NOT WARN"),
    ],
    "input that scikit-learn refuses": [
        ("forest_y_sparse|no_sparse_y_support|missing_value_errors", "DID NOT RAISE"),
        ("big_input|huge_allocations|sample_weight_invalid", "DID NOT RAISE"),
        ("classifier_error_oob_score_multiclass_multioutput", "DID NOT RAISE"),
        ("single_class_with_sample_weight|early_stopping_(stratified|n_classes)", "DID NOT RAISE"),
    ],
    "other draws and node numbers": [
        ("distribution", r"assert 0\.\d+ > 0\.3|0,1/0,0/"),
    ],
    "the parameters of `estimators_`": [
        ("forest_multioutput_integral_regression_target", "Not equal to tolerance"),
        ("estimators_samples", "Not equal to tolerance"),
        ("warm_start_max_depth", "assert 2 == 1"),
    ],
    "entropy in nats": [("importances_asymptotic", r"3\.3219.*2\.3025")],
    "precision": [
        ("almost_constant_feature", "== 0"),
        ("min_weight_fraction_leaf_on_sparse_input", r"leaf=0\.30000000000000004"),
    ],
    "threads": [("backend_respected", "assert 0 > 0")],
}


def listed_kinds():
    rows = re.findall(r"^\| (.*?) \|", PAGE.read_text(encoding="utf-8"), re.M)
    return [kind for kind in KINDS if kind in rows]


def difference_behind(test, error):
    """The listed kind that explains this failure, if any."""
    name, words = test.partition("[")[0].removeprefix("test_"), " ".join(str(error).split())
    for kind in listed_kinds():
        if any(re.fullmatch(tests, name) and re.search(how, words) for tests, how in KINDS[kind]):
            return kind
    return None
