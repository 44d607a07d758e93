"""What the parameters of cuML, XGBoost and LightGBM are called here.

These rows make both the manual's migration tables and the errors of `foreign`. A row is theirs and
then ours, in Markdown. It answers for each name that its first cell has in backticks, so its second
cell must make sense alone. If that cell opens with a name, an estimator that lacks it says so.
"""

_NONE = "Not available."
_ROUND_GAIN = "`min_impurity_decrease`: divide by the rows of a round"
_L1 = "`l1_regularization`"
_L2 = "`l2_regularization`, 5 by default"
_PER_TREE = "`max_features_per_tree`, which a round's trees share"
_MAX_BINS = "`max_bins`, at most 255"
_MONOTONE = "[`monotonic_cst`](recipes.md#a-monotone-credit-model): a list or a dict, not a string"
_POSITIVE_WEIGHT = "`class_weight={1: w}`"
_LOSSES = '`loss`: "squared_error", "absolute_error", "poisson", "gamma"'
_QUANTILE = '`loss="quantile"`, with `alpha`'
_TWEEDIE = '`loss="tweedie"`, with `power`'
_CLASSES = "Use `GradientBoostingClassifier`, which reads the classes from y."
_RANKER = "Use [`GradientBoostingRanker`](recipes.md#ranking-search-results), which raises NDCG."
_QUERIES = "`groups` in `fit`: the query of each row, in any order, and not the queries' sizes"
_QUERIES_VAL = "`groups_val` in a ranker's `fit`"
_PAIRS = "`ndcg_at`. The first `ndcg_at` + 20 rows of a query are paired with all the rows below."
_GAINS = "A ranker's gains are 2**y - 1. For others, pass log2(1 + gain) as y."
_FUNCTION = "`loss` takes a name or [a function](recipes.md#a-loss-of-your-own)."
_OFFSET = "`offset_column`, or `offset` in `fit` and predictions. A fitted constant is added to it."
_INTERACTIONS = "`interaction_cst`, where the columns that no set names make one more set"
_OFFSET_VAL = "`offset_val` in `fit`"
_VALIDATION = "`X_val` and `y_val` in `fit`, for one set of rows"
_WEIGHT_VAL = "`sample_weight_val` in `fit`"
_STOPPING = "`n_iter_no_change` in the constructor. Later rounds than the best are dropped."
_SCORING = "`scoring` in the constructor, where higher is better"
_CALLBACKS = "`callbacks` in `fit`, which get [a report](recipes.md#a-search-with-optuna)"
_TRUNCATED = "`truncated(n)` gives the model of the first n rounds."
_CONTINUE = (
    "`warm_start=True`, and fit the same estimator again. `n_estimators` is then the total number "
    "of rounds, and not the number to add."
)
_RAW = "A classifier has `decision_function`. Under a log link, take the logarithm of `predict`."
_VERBOSE = "`verbose` in the constructor shows or hides a progress bar."
_IMPORTANCE = "Not available. `feature_importances_` goes by the total gain."
_CATEGORY_TUNING = "Not needed: [many levels are encoded out of fold](design.md#categories)."

CUML = [
    (
        '`split_criterion`: "gini" or 0, "entropy" or 1, "mse" or 2, "poisson"',
        '`criterion`: "gini", "entropy", "squared_error", "poisson"',
    ),
    (
        '`split_criterion`: "gamma", "inverse_gaussian"',
        'Forests have no gamma or inverse Gaussian criterion. Boosting has `loss="gamma"`.',
    ),
    ("`n_bins=128`", "`max_bins=255`, which is also the most. None is the exact search."),
    ("`max_depth=None`, but 16 in older releases", "`max_depth=None`"),
    ("`max_samples=1.0`", "`max_samples=None` draws as many rows as there are."),
    ("`max_leaves`", "`max_leaf_nodes`, which grows best first"),
    (
        "`n_streams`, `max_batch_size`",
        "Not needed: batches are sized from the free memory, and do not affect the model.",
    ),
    ("`output_type`", "Not needed: results are CuPy's for a table on a GPU, and else NumPy's."),
    (
        "`convert_dtype`; `layout`, `default_chunk_size` and `align_bytes` in a prediction",
        "Not needed. X is never narrowed to float32.",
    ),
    ("`threshold` in a prediction", "Compare `predict_proba` with it."),
    ("`verbose` sets a log level.", _VERBOSE),
    (
        "`as_sklearn()`, and exports for inference",
        "See [Serving](serving.md) for `gputrees.to_sklearn`, `to_treelite` and `to_onnx`.",
    ),
    (
        "A model is exported to predict without a GPU.",
        "The same estimator trains and predicts on a CPU.",
    ),
    ("Categories are encoded first.", "Pass [the table](tables.md) as it is."),
]

XGBOOST = [
    ("`num_boost_round`", "`n_estimators`"),
    ("`learning_rate=0.3` or `eta`", "`learning_rate`, 0.1 by default"),
    ("`max_depth=0`, for no limit", "`max_depth=None`. Here 0 is a single leaf."),
    ('`max_leaves`, with `grow_policy="lossguide"`', "`max_leaf_nodes`, which grows best first"),
    (
        "`min_child_weight=1`",
        "`min_child_weight`, mostly 0. Set `min_samples_leaf=1` to make it the only limit.",
    ),
    ("`gamma` or `min_split_loss`", _ROUND_GAIN),
    ("`monotone_constraints`", _MONOTONE),
    ("`reg_alpha`", _L1),
    ("`reg_lambda=1` or `lambda`", _L2),
    ("`colsample_bytree`", _PER_TREE),
    ("`colsample_bynode`", "`max_features`"),
    ("`max_bin=256`", _MAX_BINS),
    ("`tree_method`", "`max_bins=None` is the exact search, and `device` chooses a GPU."),
    ("`scale_pos_weight=w`", _POSITIVE_WEIGHT),
    (
        '`objective`: "reg:squarederror", "reg:absoluteerror", "count:poisson", "reg:gamma"',
        _LOSSES,
    ),
    ('`objective="reg:quantileerror"`, `quantile_alpha`', _QUANTILE),
    ('`objective="reg:tweedie"`, `tweedie_variance_power`', _TWEEDIE),
    ('`objective="reg:pseudohubererror"`, `huber_slope`', '`loss="huber"` is near it.'),
    ("`interaction_constraints`", _INTERACTIONS),
    ("`multi_strategy`", "Pass a `y` of several columns. Each gets trees of its own."),
    ('`objective`: "binary:logistic", "multi:softprob"; `num_class`', _CLASSES),
    ('`objective`: "rank:ndcg", "rank:map", "rank:pairwise"', _RANKER),
    ("`qid` or `group`", _QUERIES),
    ("`eval_qid` or `eval_group`", _QUERIES_VAL),
    ("`lambdarank_pair_method`, `lambdarank_num_pair_per_sample`", _PAIRS),
    ("`ndcg_exp_gain`", _GAINS),
    ("another `objective`", f"{_FUNCTION} There is none for survival."),
    ("`base_margin`, `base_score`", _OFFSET),
    ("`base_margin_eval_set`", _OFFSET_VAL),
    ("`eval_set`", _VALIDATION),
    ("`sample_weight_eval_set`", _WEIGHT_VAL),
    ("`early_stopping_rounds`", _STOPPING),
    ("`eval_metric`", _SCORING),
    ("`callbacks`", _CALLBACKS),
    ("`xgb_model`", _CONTINUE),
    ("`iteration_range=(0, n)`", _TRUNCATED),
    ("`output_margin`", _RAW),
    (
        "`enable_categorical`, `feature_types`",
        "Text and category columns are always taken. Name others in `categorical_features`.",
    ),
    ("`max_cat_threshold`, `max_cat_to_onehot`", _CATEGORY_TUNING),
    ("`missing`", "Write missing values as NaN, or as a frame's own."),
    ("`seed`", "`random_state`"),
    ("`nthread`", "`n_jobs`"),
    ("`verbosity`; `verbose` in a fit", _VERBOSE),
    ("`importance_type`", _IMPORTANCE),
    (
        "`validate_parameters`, `validate_features`, `use_label_encoder`",
        "Not needed: parameters and columns are always checked, and any labels are taken.",
    ),
    (
        "`booster`, `colsample_bylevel`, `feature_weights`, "
        "`lambdarank_unbiased`, `max_delta_step`, `num_parallel_tree`, `sampling_method`",
        _NONE,
    ),
]

LIGHTGBM = [
    ("`num_iterations` or `num_boost_round`", "`n_estimators`"),
    ("`num_leaves=31`", "`max_leaf_nodes`, which lifts the default limit on depth"),
    ("`max_depth=-1`", "`max_depth=None`"),
    ("`min_child_samples=20` or `min_data_in_leaf`", "`min_samples_leaf`"),
    ("`min_child_weight=0.001` or `min_sum_hessian_in_leaf`", "`min_child_weight`, mostly 0"),
    ("`min_split_gain` or `min_gain_to_split`", _ROUND_GAIN),
    ('`monotone_constraints`, by about the "basic" method', _MONOTONE),
    ("`reg_alpha` or `lambda_l1`", _L1),
    ("`reg_lambda=0` or `lambda_l2`", _L2),
    (
        "`bagging_fraction`, with `subsample_freq=1` or `bagging_freq=1`",
        "`subsample` alone, which draws anew in each round",
    ),
    ("`colsample_bytree` or `feature_fraction`", _PER_TREE),
    ("`feature_fraction_bynode`", "`max_features`"),
    ("`max_bin`", _MAX_BINS),
    ("`is_unbalance`", '`class_weight="balanced"`'),
    ("`scale_pos_weight=w`", _POSITIVE_WEIGHT),
    ('`objective`: "regression", "regression_l1", "poisson", "gamma"', _LOSSES),
    ('`objective="quantile"`', _QUANTILE),
    ('`objective="tweedie"`, `tweedie_variance_power`', _TWEEDIE),
    (
        '`objective="huber"`',
        '`loss="huber"`. Its `alpha` is a quantile of the residuals\' sizes, and not a size.',
    ),
    ('`objective`: "binary", "multiclass"; `num_class`', _CLASSES),
    ('`objective`: "lambdarank", "rank_xendcg"', _RANKER),
    ("`group`", _QUERIES),
    ("`eval_group`", _QUERIES_VAL),
    ("`eval_at`, `lambdarank_truncation_level`", _PAIRS),
    ("`label_gain`", _GAINS),
    ("another `objective`", _FUNCTION),
    ("`interaction_constraints`", _INTERACTIONS),
    ("`init_score`", _OFFSET),
    ("`eval_init_score`", _OFFSET_VAL),
    ("`eval_X` and `eval_y`, or `eval_set`; `eval_names`", _VALIDATION),
    ("`eval_sample_weight`, `eval_class_weight`", _WEIGHT_VAL),
    ("`early_stopping_round`", _STOPPING),
    ("`eval_metric` or `metric`", _SCORING),
    ("`callbacks`", _CALLBACKS),
    ("`init_model`", _CONTINUE),
    ("`num_iteration=n`", _TRUNCATED),
    ("`raw_score`", _RAW),
    ("`pred_leaf`", "`apply(X)`"),
    ("`pred_contrib`", "`shap_values(X)` and `expected_value_`"),
    ("`categorical_feature`", "`categorical_features` in the constructor"),
    ("`cat_smooth`, `cat_l2`, `max_cat_threshold`, `max_cat_to_onehot`", _CATEGORY_TUNING),
    ("`feature_name`", "Pass a frame, whose columns have names."),
    ("`seed`", "`random_state`"),
    ("`num_threads`", "`n_jobs`"),
    ("`device_type`", "`device`"),
    ("`verbosity`", _VERBOSE),
    ("`importance_type`", _IMPORTANCE),
    (
        "`boosting_type` or `boosting`, `extra_trees`, `linear_tree`, "
        "`max_delta_step`, `path_smooth`, `start_iteration`, `subsample_for_bin`",
        _NONE,
    ),
]

LIBRARIES = {"cuML": CUML, "XGBoost": XGBOOST, "LightGBM": LIGHTGBM}
