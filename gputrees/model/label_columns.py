"""Several label columns. A model knows their classes side by side, as its outputs."""

from itertools import chain, pairwise

import numpy as np

from gputrees.core.arrays import Array, namespace, starts_of, sum_in_order


class LabelColumns(tuple[np.ndarray, ...]):
    """The sorted classes of each column."""

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(classes) for classes in self])

    @property
    def starts(self) -> np.ndarray:
        """The output of each column's first class."""
        return starts_of(self.sizes)[:-1]

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(starts_of(self.sizes).tolist())]

    def side_by_side(self) -> np.ndarray:
        """Join all the columns' classes, in a type that holds each as it is."""
        if len({classes.dtype.kind for classes in self}) == 1:
            return np.concatenate(self)
        # `tolist` would turn fine times into integers.
        each = (classes if classes.dtype.kind in "mM" else classes.tolist() for classes in self)
        return np.fromiter(chain.from_iterable(each), object)

    def split(self, outputs: Array) -> list[Array]:
        return [outputs[:, span] for span in self.spans]

    def as_shares(self, outputs: Array) -> Array:
        """Turn (n_rows, n_outputs) amounts into shares of their own label column's total."""
        parts = [part / sum_in_order(part.T)[:, None] for part in self.split(outputs)]
        return namespace(outputs).concat(parts, axis=1)

    def padded(self, outputs: np.ndarray) -> np.ndarray:
        """Reshape to (n_rows, n_columns, most classes), with zeros after each column's own."""
        found = np.zeros((len(outputs), len(self), self.sizes.max()))
        found[:, np.arange(found.shape[2]) < self.sizes[:, None]] = outputs
        return found

    def likeliest(self, shares: Array) -> Array:
        """Find the (n_rows, n_columns) outputs that have each label column's highest share."""
        xp = namespace(shares)
        found = [xp.argmax(shares[:, span], axis=1) + span.start for span in self.spans]
        return xp.stack(found, axis=1)
