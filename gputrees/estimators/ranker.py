"""Gradient boosting for ranking."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from sklearn.utils import Tags

from gputrees.core.arrays import Array, to_host
from gputrees.estimators import parameter_table
from gputrees.estimators.base_booster import BaseBooster, as_raw
from gputrees.estimators.public import public
from gputrees.estimators.results import squeezed
from gputrees.fitting.booster import fit_booster
from gputrees.fitting.settings import BoosterSettings
from gputrees.model.fitted import Fit
from gputrees.model.metrics import ndcg
from gputrees.model.offsets import check_offset
from gputrees.training.losses import NDCG_AT


@public("boosting", "ranker")
class GradientBoostingRanker(BaseBooster):
    """Boosted trees that order the rows of each query by relevance, fitted by LambdaMART."""

    __metadata_request__score: ClassVar = {"groups": True}
    ndcg_at: int

    def __init__(
        self,
        n_estimators: int | str = 100,
        *,
        ndcg_at: int = 10,
        learning_rate: float | str = "auto",
        max_depth: int | str | None = "auto",
        max_leaf_nodes: int | None = 31,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = "auto",
        min_weight_fraction_leaf: float = 0.0,
        min_child_weight: float | str = "auto",
        min_impurity_decrease: float = 0.0,
        l1_regularization: float = 0.0,
        l2_regularization: float | str = "auto",
        subsample: float | str = "auto",
        max_features: float | str | None = "auto",
        max_features_per_tree: float | str | None = None,
        n_iter_no_change: int | None = None,
        validation_fraction: float | str = "auto",
        validation_rows: str = "random",
        tol: float = 0.0,
        warm_start: bool = False,
        offset_column: int | str | None = None,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        max_bins: int | None = 255,
        categorical_features: Any = None,
        random_state: Any = None,
        device: str = "auto",
        engine: str = "fused",
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.target_tags.required = tags.target_tags.positive_only = True
        return tags

    def _settle(self, parameters: dict[str, Any], fitted: Fit | None) -> BoosterSettings:
        loss = f"{NDCG_AT}{parameters.pop('ndcg_at'):d}"
        return super()._settle(parameters | {"loss": loss, "scoring": None}, fitted)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        groups_val: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """Boost on rows, their relevance and their queries. A failed fit changes nothing.

        1 - NDCG on `X_val`, `y_val` and `groups_val` is recorded after each round. Without them,
        `n_iter_no_change` sets `validation_fraction` of the queries aside for that.

        Returns
        -------
        self
        """
        data = {name: value for name, value in locals().items() if name != "self"}
        return self._fit_locally(fit_booster, **data)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """A number for each row, by which to sort its query: the highest goes first.

        Returns
        -------
        array of shape (n_rows,)
        """
        return squeezed(self._outputs(self._fitted, X, offset, as_raw))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG of the queries, over their first `ndcg_at` rows.

        Tied predictions share their gains, and a query whose rows are equally relevant scores 1.

        Returns
        -------
        float
        """
        check_offset(fit := self._fitted, offset, is_scoring=True)
        parameter_table.check(self, "ndcg_at")
        predicted = to_host(self._outputs(fit, X, offset, as_raw))[:, 0]
        return ndcg(y, predicted, groups, sample_weight, int(self.ndcg_at))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """What `predict` gives after each round.

        Returns
        -------
        iterator of arrays
        """
        return map(squeezed, self._staged(self._fitted, X, offset, as_raw))
