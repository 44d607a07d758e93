"""Each library's estimator for a case, set up as nearly alike as the libraries allow."""

from importlib import import_module
from typing import Any

from benchmarks.cases import Case

Estimator = Any
Recipe = tuple[str, str, dict[str, Any]]  # module, class name without its task, parameters

MODULES = {
    "gputrees": "gputrees",
    "scikit-learn": "sklearn",
    "intelex": "sklearnex",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "catboost": "catboost",
    "cuml": "cuml",
    "shap": "shap",
    "quantile-forest": "quantile_forest",
}
BINS = 255
L2 = 1.0
# The floor that LightGBM and scikit-learn put on a leaf's hessian. XGBoost has no limit on rows,
# and its default floor of 1 would stop its classifiers far earlier than one row to a leaf.
LEAST_HESSIAN = 1e-3


def tree(case: Case) -> Recipe:
    return "sklearn.tree" if case.library == "scikit-learn" else "gputrees", "DecisionTree", {}


def forest(case: Case) -> Recipe:
    size = {"n_estimators": case.trees}
    shared: dict[str, Any] = size | {"n_jobs": case.threads, "oob_score": case.out_of_bag}
    shared |= {"max_depth": case.forest_depth}
    recipes: dict[str, Recipe] = {
        "gputrees": ("gputrees", "RandomForest", shared),
        "scikit-learn": ("sklearn.ensemble", "RandomForest", shared),
        "quantile-forest": ("quantile_forest", "RandomForestQuantile", shared),
        "intelex": ("sklearnex.ensemble", "RandomForest", shared),
        "xgboost": ("xgboost", "XGBRF", size | {"n_jobs": case.threads}),
        # Not every release of cuML takes None for an unlimited depth.
        "cuml": ("cuml.ensemble", "RandomForest", size | {"max_depth": 100}),
    }
    return recipes[case.library]


def boosting(case: Case) -> Recipe:
    shared: dict[str, Any] = {"max_depth": case.depth, "learning_rate": 0.1}
    rounds = {"n_estimators": case.trees, "n_jobs": case.threads}
    if case.leaves and case.library == "gputrees":
        return "gputrees", "GradientBoosting", rounds | {"max_leaf_nodes": case.leaves}
    if case.leaves:
        return "lightgbm", "LGBM", rounds | {"num_leaves": case.leaves, "verbose": -1}
    if case.library in ("gputrees", "scikit-learn"):
        shared |= {"max_bins": BINS, "l2_regularization": L2, "min_samples_leaf": case.leaf_rows}
        if case.library == "gputrees":
            return "gputrees", "GradientBoosting", shared | rounds
        own = {"max_iter": case.trees, "max_leaf_nodes": None, "early_stopping": False}
        return "sklearn.ensemble", "HistGradientBoosting", shared | own
    shared |= rounds | {"max_bin": BINS, "reg_lambda": L2, "min_child_weight": LEAST_HESSIAN}
    if case.library == "xgboost":
        return "xgboost", "XGB", shared | {"tree_method": "hist", "device": case.device}
    own = {"num_leaves": 2**case.depth, "min_child_samples": case.leaf_rows, "verbose": -1}
    return "lightgbm", "LGBM", shared | own


def build(case: Case, is_classification: bool) -> Estimator:
    """An unfitted estimator. Only its own library is imported."""
    recipe = {"tree": tree, "forest": forest, "boosting": boosting}[case.model]
    module_name, stem, parameters = recipe(case)
    module = import_module(module_name)
    if case.library == "gputrees":
        parameters |= {"device": case.device, "engine": case.engine, "n_jobs": case.threads}
    # XGBoost would only warn, and train on the CPU.
    if case.label == "xgboost cuda" and not module.build_info()["USE_CUDA"]:
        raise RuntimeError("this XGBoost was built without CUDA")
    task = "Classifier" if is_classification else "Regressor"
    return getattr(module, stem + task)(random_state=0, **parameters)


def with_defaults(case: Case, is_classification: bool) -> Estimator:
    """An unfitted estimator as a new user would make it, but quiet and seeded."""
    threads, quiet = {"n_jobs": case.threads}, {"verbose": 0, "allow_writing_files": False}
    recipes: dict[tuple[str, str], Recipe] = {
        ("gputrees", "forest"): ("gputrees", "RandomForest", threads),
        ("gputrees", "boosting"): ("gputrees", "GradientBoosting", threads),
        ("scikit-learn", "forest"): ("sklearn.ensemble", "RandomForest", threads),
        ("lightgbm", "boosting"): ("lightgbm", "LGBM", threads | {"verbose": -1}),
        ("xgboost", "boosting"): ("xgboost", "XGB", threads | {"enable_categorical": True}),
        ("catboost", "boosting"): ("catboost", "CatBoost", quiet | {"thread_count": case.threads}),
    }
    module, stem, parameters = recipes[case.library, case.model]
    if case.variant == "auto":
        parameters = parameters | {"n_estimators": "auto"}
    task = "Classifier" if is_classification else "Regressor"
    return getattr(import_module(module), stem + task)(random_state=0, **parameters)
