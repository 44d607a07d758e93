"""`python -m benchmarks.level_orders`: order levels at each node, or once for each tree?

gputrees does only the second, so both forests are made of XGBoost's unlimited trees, on the same
bags. Nothing but the ordering differs.
"""

import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import accuracy_score, r2_score

from benchmarks import datasets

N_TREES = 50
MOST_ROWS = 60_000


def _one_tree(
    X: pd.DataFrame, y: np.ndarray, X_new: pd.DataFrame, share: float, seed: int
) -> np.ndarray:
    tree = xgboost.XGBRegressor(
        n_estimators=1,
        learning_rate=1,
        max_depth=0,
        reg_lambda=0,
        colsample_bynode=share,
        enable_categorical=True,
        max_cat_to_onehot=1,
        max_cat_threshold=2**16,
        random_state=seed,
    )
    return tree.fit(X, y).predict(X_new)


def compare(name: str) -> tuple[float, float]:
    """The held-out scores with levels ordered at each node, and for each tree."""
    data = datasets.load(name, raw=True)
    n_rows = min(len(data.y_train), MOST_ROWS)
    frame = pd.concat([data.X_train[:n_rows], data.X_test]).select_dtypes(
        exclude=["datetime", "datetimetz"]
    )
    names = list(frame.select_dtypes(exclude="number"))
    frame = frame.astype(dict.fromkeys(names, "category"))
    X_new, y = frame[n_rows:], np.asarray(data.y_train, float)
    share = frame.shape[1] ** -0.5 if data.is_classification else 1.0
    by_node, by_tree = [], []
    for seed in range(N_TREES):
        bag = np.random.default_rng(seed).integers(0, n_rows, n_rows)
        X = frame.iloc[bag]
        by_node.append(_one_tree(X, y[bag], X_new, share, seed))
        means = {name: pd.Series(y[bag]).groupby(X[name].to_numpy()).mean() for name in names}
        ordered, ordered_new = (
            rows.assign(**{name: rows[name].map(means[name]).astype(float) for name in names})
            for rows in (X, X_new)
        )
        by_tree.append(_one_tree(ordered, y[bag], ordered_new, share, seed))

    def score(predictions: list[np.ndarray]) -> float:
        mean = np.mean(predictions, axis=0)
        return (
            accuracy_score(data.y_test, mean > 0.5)
            if data.is_classification
            else r2_score(data.y_test, mean)
        )

    return score(by_node), score(by_tree)


if __name__ == "__main__":
    print("| set | at each node | for each tree |\n| --- | --- | --- |")
    for name in ("flights", "ames"):
        print("| {} | {:.4f} | {:.4f} |".format(name, *compare(name)), flush=True)
