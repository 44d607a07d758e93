"""Every program that the engine can compile. Each is compiled when it is first needed."""

from functools import cache
from typing import NamedTuple

from gputrees.engines.contract import RANDOM, SQUARES, Rule, Targets
from gputrees.engines.cuda.sources import Program

BEST_FIRST = Program("best_first.cu")
BOOSTING = Program("boosting.cu")
EXPLAINING = Program("explaining.cu")
GROWTH = Program("growth.cu")
PARTITION = Program("partition.cu")
PREPARATION = Program("preparation.cu")
SHARD = Program("shard.cu")
TRAVERSAL = Program("traversal.cu")


class Variant(NamedTuple):
    """The kind of batch that the searches are compiled for.

    In capitals, each field is a switch of their source.
    """

    one_channel: bool = True  # a target is one weighted number
    has_classes: bool = False  # with neither, there are several targets
    wide_weights: bool = True  # a sum of weights may not fit 32 bits
    wide_totals: bool = True  # nor that of a channel
    counts_rows: bool = False  # for `min_rows_leaf`
    is_boosting: bool = False
    is_random: bool = False
    carries_labels: bool = False  # each draw holds its row's label, and every row weighs 1
    # The histograms do not depend on these three.
    criterion: int = SQUARES
    has_signs: bool = False
    has_l1: bool = False

    @classmethod
    def of(cls, targets: Targets, rule: Rule, wide_weights: bool, wide_targets: bool) -> "Variant":
        """Return the variant for a batch whose draws carry no labels."""
        has_classes = targets.n_classes > 0
        return cls(
            one_channel=not has_classes and targets.sums.shape[2] == 2,
            has_classes=has_classes,
            wide_weights=wide_weights,
            # Narrow totals with wide weights are too rare for a variant of their own.
            wide_totals=wide_weights or wide_targets,
            counts_rows=rule.min_rows_leaf > 1,
            is_boosting=bool(rule.boosting),
            is_random=rule.search == RANDOM,
            criterion=rule.criterion,
            has_signs=rule.signs is not None,
            has_l1=rule.has_l1,
        )


class Searches(NamedTuple):
    """The programs of the split search. No fit needs them all."""

    histograms: Program
    large: Program
    small: Program
    sorted: Program
    stored: Program


@cache
def searches(variant: Variant, fill_pitch: int, spills: bool) -> Searches:
    """Return the programs that search batches of this kind.

    `histograms.cu` explains `fill_pitch`, and `search_large.cu` explains `spills`.
    """
    switches = tuple((name.upper(), int(value)) for name, value in variant._asdict().items())
    return Searches(
        Program("histograms.cu", (*switches[:-3], ("FILL_PITCH", fill_pitch))),
        Program("search_large.cu", (*switches, ("SPILLS", int(spills)))),
        Program("search_small.cu", switches),
        Program("search_sorted.cu", switches),
        Program("search_stored.cu", switches),
    )


@cache
def packed_traversal(has_codes: bool, has_categories: bool) -> Program:
    switches = ("HAS_CODES", int(has_codes)), ("HAS_CATEGORIES", int(has_categories))
    return Program("packed_traversal.cu", switches)
