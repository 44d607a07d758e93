"""Float sums that come out the same in any order, and lose almost nothing.

Each term is split in two: the nearest multiple of a coarse unit, and what is left as a multiple of
a fine one. Each kind adds up without rounding, and the two totals are added last. With units of
1 and 0.01, the term 3.14159 would be 3 and 0.14.
"""

import math
from typing import NamedTuple

from gputrees.core.arithmetic import SUM_BITS
from gputrees.core.arrays import Array, namespace, sum_by


class Rounders(NamedTuple):
    """Two large numbers, whose last bits are worth the coarse and the fine unit.

    Adding one to a term and subtracting it again rounds the term to that unit.
    """

    coarse: float
    fine: float

    @staticmethod
    def of(bound: float, n_terms: int) -> "Rounders":
        """Choose units for sums of up to `n_terms` terms, whose sizes add up to at most `bound`."""
        coarse = math.ldexp(1.0, math.frexp(bound)[1] + 1 - SUM_BITS)
        fine = math.ldexp(coarse, n_terms.bit_length() - SUM_BITS)
        return Rounders(coarse * 1.5 * 2**SUM_BITS, fine * 1.5 * 2**SUM_BITS)

    def split(self, terms: Array) -> tuple[Array, Array]:
        coarse = (terms + self.coarse) - self.coarse
        return coarse, ((terms - coarse) + self.fine) - self.fine

    def sum_by(self, groups: Array, terms: Array, n_groups: int) -> Array:
        """Return the coarse and the fine sum of each group's terms, as (2, n_groups)."""
        return namespace(terms).stack(
            [sum_by(groups, part, n_groups) for part in self.split(terms)]
        )
