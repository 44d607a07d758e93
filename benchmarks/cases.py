"""What one measurement is asked to do, and the record that it gives back."""

from typing import Any, NamedTuple

# A case's fields, its `label` and `suite`, and then either its figures or a `problem`.
Result = dict[str, Any]


class Case(NamedTuple):
    """One library on one data set."""

    library: str
    dataset: str
    model: str = "forest"  # or "tree" or "boosting"
    probe: str = "fit"  # a key of `worker.PROBES`
    scale: float = 1.0
    raw: bool = False
    columns: int = 0  # In the GPU suite, a narrower set gets columns of noise up to this many.
    trees: int = 100  # or rounds
    leaves: int = 0  # If this is set, a booster has it as a limit, and otherwise its defaults.
    depth: int = 6  # of boosted trees
    forest_depth: int | None = None  # of our forest, and of scikit-learn's and intelex's
    leaf_rows: int = 1  # the fewest in a boosted leaf, where the library has such a limit
    out_of_bag: bool = False
    device: str = "cpu"
    engine: str = "fused"
    threads: int = 1
    workers: int = 1
    repeats: int = 3
    # Of the quality suite: "codes" for a frame turned into ordinal codes; "auto" as n_estimators.
    # Of the GPU suite: "from NumPy" for data that starts on the host.
    variant: str = ""

    @property
    def label(self) -> str:
        marks = [
            mark
            for mark in (self.device, self.engine, self.variant)
            if mark not in ("cpu", "fused", "")
        ]
        return " ".join([self.library, *marks])
