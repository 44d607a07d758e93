"""What each parameter may be and what it means: the source of the checks, `help()` and the manual.

To add a parameter, give it a row here, a line in the `__init__` of each class that takes it, and a
field in `fitting/settings.py`. Then run `python -m tests.reference`. Older models get its default,
so that must change nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer_names

from gputrees.estimators.allowed import (
    ARRAY,
    BOOL,
    CALLABLE,
    NONE,
    Allowed,
    distinct,
    instances,
    ints,
    matching,
    numbers,
    shares,
    texts,
)
from gputrees.fitting import automatic


class InvalidParameterError(ValueError, TypeError):
    """Both at once, as in scikit-learn, so that callers may catch either."""


class Parameter(NamedTuple):
    name: str
    allowed: list[Allowed]
    meaning: str
    of: str = ""  # a family, a task or both; a class takes the first row of a name that fits it

    @property
    def takes(self) -> str:
        *others, last = (kind.words for kind in self.allowed)
        return f"{', '.join(others)} or {last}" if others else last


class Argument(NamedTuple):
    """An argument of a method. `gputrees.tables` checks these as it reads them."""

    name: str
    takes: str
    meaning: str
    of: str = ""


def check(estimator: Any, *names: str) -> None:
    """Refuse a value that the table does not allow, for these parameters or else for all."""
    for name in names or estimator._parameters:
        parameter, value = estimator._parameters[name], getattr(estimator, name)
        for kind in parameter.allowed:  # Each prediction comes here, and `any` is slower.
            if kind.holds(value):
                break
        else:
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {parameter.takes}. "
                f"Got {value!r:.200}."
            )


PARAMETER_NOTE = (
    "Every parameter but `n_estimators` is passed by keyword, and all are checked in `fit`. A "
    "*share* is a float, so `1` is one and `1.0` is all. *Rows* are the distinct rows of positive "
    "weight."
)
RESULT_NOTE = (
    "Results are NumPy arrays for a table on the host, and CuPy arrays for a table on a GPU. "
    "Labels that are not numbers always come back in NumPy."
)
_CLASS_WEIGHT = (
    'A dict from label to weight, or "balanced" for the inverse of each class\'s row count. It '
    "multiplies `sample_weight`."
)
_CLASS_WEIGHTS = f"{_CLASS_WEIGHT} Several label columns take a list with a dict for each."
_FEATURES = [ints("[1, inf)"), shares("(0, 1]"), *texts("sqrt", "log2")]
_AUTO = texts("auto")
_SCORER = Allowed(
    "the name of a scorer", lambda value: isinstance(value, str) and value in get_scorer_names()
)
_LOSS_FUNCTION = (
    "A function `(y, raw) -> (gradient, hessian)` gets float64 arrays on the fit's device, and no "
    "weights, which multiply its results. It gives no loss to record, so stopping needs `scoring`."
)
_SEVERAL = "A category of many levels counts once for each of its statistics."
_PARTS = "Each calendar part of a time column adds one to the count."

PARAMETERS = [
    Parameter(
        "max_depth",
        [ints("[0, inf)"), *_AUTO, NONE],
        'The most splits from root to leaf. None is unlimited, and 0 gives one leaf. "auto" is '
        f"{automatic.DEPTH}, or unlimited if `max_leaf_nodes` is set.",
        of="boosting",
    ),
    Parameter(
        "max_depth",
        [ints("[0, inf)"), NONE],
        "The most splits from root to leaf. None is unlimited, and 0 gives one leaf.",
    ),
    Parameter(
        "max_leaf_nodes",
        [ints("[2, inf)"), NONE],
        "The most leaves in a tree, which then grows best first: the next split is the one that "
        "removes most. `max_depth` holds as well. None is unlimited.",
    ),
    Parameter(
        "min_samples_leaf",
        [ints("[1, inf)"), shares("(0, 1)"), *_AUTO],
        "The fewest rows in a leaf, or a share of all rows, rounded up. "
        f"{automatic.in_words('min_samples_leaf')} It is never over a fifteenth of the rows.",
        of="boosting",
    ),
    Parameter(
        "min_samples_leaf",
        [ints("[1, inf)"), shares("(0, 1)")],
        "The fewest rows in a leaf, or a share of all rows, rounded up.",
    ),
    Parameter(
        "max_features",
        [*_FEATURES, *_AUTO, NONE],
        "The columns drawn at each node, from those of its tree: a count, a share, that function "
        "of their number, or None for all. If none of them can split, more are tried. "
        f"{_SEVERAL} {_PARTS} {automatic.in_words('max_features')}",
        of="boosting",
    ),
    Parameter(
        "max_features",
        [*_FEATURES, NONE],
        "The columns drawn at each node: a count, a share, that function of their number, or None "
        "for all. If none of them can split, more are tried. Trees and forests never draw a column "
        f"of numbers that is constant in the whole table. {_SEVERAL} {_PARTS}",
    ),
    Parameter(
        "max_bins",
        [ints("[2, 255]"), NONE],
        "The most bins for each ordered column, or None for the exact search. Trees and forests "
        "still search exactly in nodes of up to 32 rows, and wherever bins allow no split. "
        "Categories and random thresholds ignore it.",
    ),
    Parameter(
        "monotonic_cst",
        [ARRAY, instances(dict), NONE],
        "A sign for each column, or a dict from name to sign. With 1 the prediction never falls as "
        "that column rises, with -1 it never rises, and 0 leaves it free. It needs one target, or "
        "two classes, where it is about the second's probability. Missing values stand outside "
        "the order. A constrained category must be of an ordered type. A warm start may drop "
        "constraints, but add none.",
    ),
    Parameter(
        "categorical_features",
        [ARRAY, *texts("from_dtype"), NONE],
        "Names, indices or a mask of columns to read as categories, besides those of a text or "
        'category type. "from_dtype" is scikit-learn\'s word for None.',
    ),
    Parameter(
        "class_weight",
        [instances(dict), instances(list), *texts("balanced", "balanced_subsample"), NONE],
        f"{_CLASS_WEIGHTS} Heavier classes are drawn more often, and without a bootstrap each tree "
        'sees only some rows of the lighter ones. "balanced_subsample" also balances each bag.',
        of="forest",
    ),
    Parameter(
        "class_weight", [instances(dict), instances(list), *texts("balanced"), NONE], _CLASS_WEIGHTS
    ),
    Parameter(
        "random_state",
        [ints("[0, 4294967295]"), instances(np.random.RandomState), NONE],
        "The seed, or its source: None is NumPy's global one. The model does not depend on "
        "`device`, `engine` or `n_jobs`.",
    ),
    Parameter(
        "device",
        [*texts("auto", "cpu", "cuda"), matching('a name such as "cuda:1"', "cuda:[0-9]+")],
        'Where to run. "auto" takes a usable GPU, and warns once of an NVIDIA card that it cannot '
        "use. A named GPU that is unusable fails a fit, while prediction falls back on the CPU.",
    ),
    Parameter(
        "engine",
        texts("fused", "array"),
        '"fused" runs CUDA or Numba kernels. "array" runs the reference code on CuPy or NumPy.',
    ),
    Parameter(
        "n_jobs",
        [ints("[1, inf)"), ints("(-inf, -1]"), NONE],
        "CPU threads. -1 is all the cores that the process may use, -2 all but one, and so on. "
        "None is all of them too, but at most `OMP_NUM_THREADS`, which joblib sets in its workers.",
    ),
    Parameter(
        "verbose",
        [BOOL, ints("[0, inf)"), NONE],
        "None shows a progress bar after two seconds, in a terminal or notebook only. True or 1 "
        "shows it at once on any stderr. False or 0 never does.",
    ),
    Parameter(
        "criterion",
        texts("gini", "entropy", "log_loss", "classification_error"),
        'The impurity that splits reduce. "entropy" is in nats, and "log_loss" is its alias.',
        of="classifier",
    ),
    Parameter(
        "criterion",
        texts("squared_error", "friedman_mse", "poisson"),
        'The impurity that splits reduce. "friedman_mse" is an alias of "squared_error". '
        '"poisson" is half the Poisson deviance, for counts: it takes no negative target, and no '
        "split leaves a side whose targets are all 0.",
        of="regressor",
    ),
    Parameter(
        "min_samples_split",
        [ints("[2, inf)"), shares("(0, 1]")],
        "The fewest rows in a node that may split, or a share of all rows. Those that `subsample` "
        "leaves out count too.",
        of="boosting",
    ),
    Parameter(
        "min_weight_fraction_leaf",
        [numbers("[0, 0.5]")],
        "The least share of a tree's hessian in a leaf. Under squared error and the other losses "
        "with no link, the hessian is the weight.",
        of="boosting",
    ),
    Parameter(
        "min_child_weight",
        [numbers("[0, inf)"), *_AUTO],
        'The least hessian in a leaf, in the unit of `l2_regularization`. "auto" is 0 but for two '
        f"cases, and at most a tenth of the rows. A leaf should expect about {automatic.TAIL_ROWS} "
        f"rows beyond an outer quantile, and about {automatic.POSITIVE_ROWS} positive targets "
        "under a log link if most are zero.",
    ),
    Parameter(
        "min_impurity_decrease",
        [numbers("[0, inf)")],
        "The least that a split must gain: its rise in the sum of gradient² / (hessian + L2), over "
        "the weight of the round's rows. Under squared error with no L2, that is the fall in their "
        "mean squared error.",
        of="boosting",
    ),
    Parameter(
        "max_features_per_tree",
        [*_FEATURES, NONE],
        "The columns drawn for each round, whose trees use no others: a count, a share, that "
        f"function of their number, or None for all. {_SEVERAL}",
    ),
    Parameter(
        "min_samples_split",
        [ints("[2, inf)"), shares("(0, 1]")],
        "The fewest rows in a node that may split, or a share of all rows.",
    ),
    Parameter(
        "min_weight_fraction_leaf",
        [numbers("[0, 0.5]")],
        "The least share of a tree's weight in a leaf.",
    ),
    Parameter(
        "min_impurity_decrease",
        [numbers("[0, inf)")],
        "The least that a split must remove: its fall in impurity, times its node's share of the "
        "tree's weight. At 0, an impure node splits even with no gain.",
    ),
    Parameter(
        "ccp_alpha",
        [numbers("[0, inf)")],
        "Prunes each grown tree to its smallest subtree of least cost: the weighted impurity of "
        "the leaves, plus this for each leaf. 0 prunes nothing.",
    ),
    Parameter(
        "splitter",
        texts("best", "random"),
        '"best" searches for the threshold. "random" draws one for each column within the node\'s '
        "range, as extra trees do.",
    ),
    Parameter("n_estimators", [ints("[1, inf)")], "The number of trees.", of="forest"),
    Parameter(
        "bootstrap",
        [BOOL],
        "Each tree draws rows with replacement, and heavy rows more often than light ones.",
    ),
    Parameter(
        "max_samples",
        [ints("[1, inf)"), shares("(0, inf)"), NONE],
        "The draws for each tree: a count, a multiple of the rows such as 0.5 or 2.0, or None for "
        "as many as there are rows. Needs `bootstrap`.",
    ),
    Parameter(
        "oob_score",
        [BOOL, CALLABLE],
        "True scores out-of-bag predictions by accuracy or R². A function `(y_true, y_predicted)` "
        "replaces that metric. Needs `bootstrap`.",
    ),
    Parameter(
        "keep_targets",
        [BOOL],
        "Keep the training targets for `predict_quantiles`, and calibrate it on trial trees. That "
        "adds 4 bytes for each row and tree to the model.",
    ),
    Parameter(
        "voting",
        texts("soft", "hard"),
        '"soft" averages the leaves\' class shares. "hard" gives each tree one vote, and '
        "probabilities are vote shares. It needs a single label column.",
    ),
    Parameter(
        "warm_start",
        [BOOL],
        "`fit` keeps the trees so far, and adds more up to `n_estimators`.",
        of="forest",
    ),
    Parameter(
        "n_estimators",
        [ints("[0, inf)"), *_AUTO],
        "The most rounds. A round grows one tree, or one for each class if there are over two. "
        '"auto" is slower and more accurate: it finds the number on rows that it sets aside, and '
        "then fits on them all. Given `X_val`, it stops by that and fits once.",
        of="boosting",
    ),
    Parameter(
        "loss",
        [*texts("log_loss"), CALLABLE],
        f"What the rounds reduce. {_LOSS_FUNCTION} Its `y` holds indices into `classes_`, and "
        "`raw` is as `decision_function` gives it.",
        of="classifier",
    ),
    Parameter(
        "loss",
        [
            *texts("squared_error", "absolute_error", "quantile", "huber"),
            *texts("poisson", "tweedie", "gamma"),
            CALLABLE,
        ],
        'What the rounds reduce. "poisson", "tweedie" and "gamma" have a log link: the raw '
        'prediction is the logarithm of the mean. They take no negative target, and "gamma" no 0. '
        f"{_LOSS_FUNCTION} `predict` then gives `raw`.",
        of="regressor",
    ),
    Parameter(
        "alpha",
        [numbers("(0, 1)"), distinct(numbers("(0, 1)"))],
        'The quantile that `loss="quantile"` predicts, or a list for a column of predictions each, '
        'which never cross. Under "huber", the share of the residuals that count as squares in '
        "each round; larger ones count by their size.",
    ),
    Parameter(
        "ndcg_at",
        [ints("[1, 1000]")],
        "The ranks that count in the NDCG, which the rounds raise, early stopping watches and "
        "`score` gives. A round takes time in proportion to the rows times this plus 20.",
    ),
    Parameter(
        "power",
        [numbers("(1, 2)")],
        'Under `loss="tweedie"`, the variance goes with this power of the mean. Toward 1 that '
        'nears "poisson", and toward 2 "gamma".',
    ),
    Parameter(
        "learning_rate",
        [numbers("(0, 1]"), *_AUTO],
        f"Multiplies every leaf's step. {automatic.in_words('learning_rate')}",
    ),
    Parameter(
        "l1_regularization",
        [numbers("[0, inf)")],
        "Taken off the size of a node's summed gradient, down to 0, in its gain and its step. It "
        "counts in the rows of `l2_regularization`: under squared error, 1 is one ordinary row "
        "with a residual of 1. A refitted leaf (absolute error, quantile, Huber) shrinks by the "
        "same share as its gradient.",
    ),
    Parameter(
        "l2_regularization",
        [numbers("[0, inf)"), *_AUTO],
        "Added to a node's hessian, in rows of ordinary weight: the least weight if all are "
        "multiples of it, and else the median. Under a log link such a row predicts the mean "
        "target, or the 5th percentile of the positive ones if that is lower. Under a loss "
        "function it has the function's own hessian, and in a ranker 0.05. Absolute error and "
        "quantile losses ignore it. " + automatic.in_words("l2_regularization"),
    ),
    Parameter(
        "subsample",
        [numbers("(0, 1]"), *_AUTO],
        f"The chance that a round keeps each row. {automatic.in_words('subsample')}",
    ),
    Parameter(
        "n_iter_no_change",
        [ints("[1, inf)"), NONE],
        "Stop after this many rounds without improvement in the validation loss or `scoring`, and "
        'keep the best round. None runs every round, or is 60 under `n_estimators="auto"`.',
    ),
    Parameter(
        "validation_fraction",
        [numbers("(0, 1)"), *_AUTO],
        "The share of the rows or `groups` that is set aside for early stopping if `fit` gets no "
        f"`X_val`. {automatic.in_words('validation_fraction')}",
    ),
    Parameter(
        "validation_rows",
        texts("random", "last"),
        'Which rows are set aside. "random" draws that share of each class. "last" takes the '
        "final rows, for data in time order, or with `groups` the groups that begin last. A row's "
        "copies go with it.",
    ),
    Parameter(
        "scoring",
        [_SCORER, CALLABLE, NONE],
        'What early stopping watches in place of the loss: a name such as "roc_auc", or a scorer '
        "`(estimator, X, y)`, where higher is better. Its `X` holds only the numbers of the "
        "validation rows in their table, and its estimator predicts just those. It gets their "
        "`sample_weight`, without `class_weight`. Of equal scores, that with the lower loss wins.",
    ),
    Parameter(
        "interaction_cst",
        [instances(list), instances(tuple), *texts("pairwise", "no_interactions"), NONE],
        "Sets of columns, by name or position, of which each tree uses only one. Columns that "
        'no set names make one more. "pairwise" is every pair, and "no_interactions" each column '
        "alone. `max_features` and `max_features_per_tree` then count in the largest set.",
    ),
    Parameter(
        "offset_column",
        [instances(str), ints("(-inf, inf)"), NONE],
        "The name or position of a column of `X` that holds each row's `offset`. No tree splits on "
        "it. Predictions, scores, SHAP values and the ONNX export then find the offset there. It "
        "does not serve three classes or more.",
    ),
    Parameter(
        "tol",
        [numbers("[0, inf)")],
        "A fall in validation loss, or a rise in score, must exceed this to count as improvement. "
        'For log loss under `n_estimators="auto"`, 0 is 0.1 over the number of validation rows.',
    ),
    Parameter(
        "warm_start",
        [BOOL],
        "`fit` keeps the rounds so far, and adds more up to `n_estimators`.",
        of="boosting",
    ),
]

ARGUMENTS = [
    Argument(
        "X",
        "table of shape (n_rows, n_features)",
        "An array, data frame or sparse matrix, on the host or a GPU. Missing values, categories "
        "and times need no encoding.",
    ),
    Argument(
        "y",
        "array-like of shape (n_rows,)",
        "Each row's relevance, which is not negative, such as a grade from 0 to 4. Its gain in the "
        "NDCG is 2**y - 1, so pass `log2(1 + gain)` for gains of your own.",
        of="ranker",
    ),
    Argument(
        "sample_weight",
        "array-like of shape (n_rows,) or None",
        "Multiplies each row's gradient and hessian, and 0 leaves the row out. In the NDCG, a "
        "query weighs the mean of its rows. To weigh a query, give all its rows that weight.",
        of="ranker",
    ),
    Argument(
        "groups",
        "array-like of shape (n_rows,)",
        "Each row's query, as a number or text, in any row order. Rows compete only within their "
        "query. Metadata routing passes it on by default.",
        of="ranker",
    ),
    Argument(
        "y",
        "array-like of shape (n_rows,) or (n_rows, n_outputs)",
        "Each row's label or target, or one in each of several columns.",
    ),
    Argument(
        "sample_weight",
        "array-like of shape (n_rows,) or None",
        "Each row's weight, finite and not negative. None weighs all alike.",
    ),
    Argument("X_val", "table or None", "Rows to validate on, with the columns of `X`."),
    Argument("y_val", "array-like or None", "Like `y`, for `X_val`."),
    Argument("sample_weight_val", "array-like or None", "Like `sample_weight`, for `X_val`."),
    Argument(
        "offset",
        "array-like of shape (n_rows,) or (n_rows, n_classes), or None",
        "Added to each row's raw prediction: the logarithm of an exposure, or another model's "
        "margin. It has a column for each class only if there are over two. A model that "
        "was fitted with one needs one to score, and warns if it predicts with none; 0 gives the "
        "rate. In a prediction, it takes the place of the `offset_column`.",
    ),
    Argument(
        "groups",
        "array-like of shape (n_rows,) or None",
        "Each row's group, such as its patient, if the model is to predict new groups. A group "
        "stays on one side of every split that the fit makes: into training and validation rows, "
        "and into the folds of a category's statistics. Metadata routing passes it on by default.",
    ),
    Argument("groups_val", "array-like or None", "Like `groups`, for `X_val`."),
    Argument("offset_val", "array-like or None", "Like `offset`, for `X_val`."),
    Argument(
        "callbacks",
        "list of callables, or None",
        "Each is called after every round with a named tuple of `n_rounds`, `training_loss`, "
        "`validation_loss` and `validation_score`, which are NaN if not measured. A true result "
        'ends the fit there, and an exception fails it. Under `n_estimators="auto"` they follow, '
        "and can end, only the search for the number of rounds.",
    ),
    Argument("n_rounds", "int", "The rounds to keep, from 0 to `n_estimators_`."),
    Argument("quantiles", "array-like of shape (n_quantiles,)", "From 0 to 1, in any order."),
    Argument(
        "path",
        "str, path-like or binary file object",
        "The file to write. A file object need not seek, and is left open.",
    ),
]
