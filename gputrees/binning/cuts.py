"""Chooses where a column's bins end.

The sorted cells stay on their device. The few hundred numbers for each column that choose the cuts
are worked on by the host: a GPU would compile dozens of kernels for them.

Throughout, `n_present` is (n_columns, 1): each column's values that are not missing, with the zeros
that its block leaves out.
"""

from typing import Any, NamedTuple

import numpy as np

from gputrees.core.arrays import Array, arange, beside, fetch, flat, lookup, namespace, to_host
from gputrees.core.keys import floats_of, keys_of_codes

_UNUSED = 2**62
_MOST_TAIL_CUTS = 10
_MOST_GAP_CUTS, _WIDE_STRETCHES = 8, 4
_GAP_STRETCHES = 128  # that a wide gap would hold: 1.5 standard deviations of a normal column


class Zeros(NamedTuple):
    """The zeros that a block of a sparse table leaves out. A dense block has counts of 0.

    Sorted column c has one zero in row `rows[c]`, which stands for `counts[c]` more.
    """

    n_rows: int  # of the whole table
    rows: Any  # (n_columns, 1), or a number for all
    counts: Any

    def in_block(self, rows: np.ndarray) -> np.ndarray:
        """Turn (n_columns, k) rows of the whole sorted columns into rows of the block."""
        return rows - np.clip(rows - self.rows, 0, self.counts)

    def in_table(self, rows: np.ndarray) -> np.ndarray:
        """Count the cells of the whole sorted columns that lie below these rows of the block."""
        return rows + (rows > self.rows) * self.counts


def _distinct(cuts: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Return each row's different cuts within [first, last), ascending, and then _UNUSED."""
    cuts = np.sort(np.where((firsts <= cuts) & (cuts < lasts), cuts, _UNUSED))
    cuts[:, 1:][cuts[:, 1:] == cuts[:, :-1]] = _UNUSED
    return np.sort(cuts)


def _quantile_rows(n_present: np.ndarray, n_cuts: int, n_tail: int) -> np.ndarray:
    """Count, for each column, the sorted rows that lie up to each of its ascending cuts."""
    n_body = n_cuts - 2 * n_tail
    body = np.arange(1, n_body + 1) * n_present // (n_body + 1)
    # The outermost bins are halved again and again, so that a jump far out in a tail is found.
    tail = (n_present // (n_body + 1)) >> np.arange(1, n_tail + 1)
    return np.hstack([tail[:, ::-1], body, n_present - tail])


def _halves(found: Array, is_integer: bool) -> Array:
    """Halve the values of codes or keys, so that no difference overflows. A missing one is NaN."""
    xp = namespace(found)
    keys = keys_of_codes(found) if found.dtype == xp.int32 else found
    return (xp.astype(keys, xp.float64) if is_integer else floats_of(keys)) * 0.5


def _spans(ordered: Array, rows: np.ndarray, is_integer: bool) -> np.ndarray:
    """Return half the differences between the values at (n_columns, k) rows of sorted columns."""
    starts = np.arange(len(rows))[:, None] * ordered.shape[1]
    return np.diff(_halves(fetch(flat(ordered), starts + rows), is_integer))


def has_long_tail(
    ordered: Array, n_present: np.ndarray, zeros: Zeros, is_integer: bool
) -> np.ndarray:
    """Tell whether either outermost bin of a column would span more than all those between."""
    last, outer = np.maximum(n_present - 1, 0), n_present // 256
    spans = _spans(
        ordered, zeros.in_block(np.hstack([0 * last, outer, last - outer, last])), is_integer
    )
    return np.maximum(spans[:, 0], spans[:, 2]) > spans[:, 1]


def wide_gaps(ordered: Array, n_present: np.ndarray, zeros: Zeros, is_integer: bool) -> np.ndarray:
    """Count the sorted rows below each of a column's widest gaps, with 0 where there is no gap.

    Values beyond such a gap must not share a bin with ordinary ones, however few they are. Only
    the widest of 256 even stretches of rows are searched.
    """
    xp, (n_columns, n_rows) = namespace(ordered), ordered.shape
    bounds = zeros.in_block(np.arange(257) * np.maximum(n_present - 1, 0) // 256)
    spans = _spans(ordered, bounds, is_integer)
    widest = np.argsort(0.0 - spans, stable=True)[:, :_WIDE_STRETCHES]
    starts = np.arange(n_columns)[:, None] * n_rows
    firsts, stops = (
        beside(ordered, np.take_along_axis(starts + bounds, at, axis=1)[..., None])
        for at in (widest, widest + 1)
    )
    # These grow with the rows, so they stay on the device.
    at = xp.minimum(firsts + arange(ordered, min(zeros.n_rows // 256 + 2, n_rows)), stops)
    halves = _halves(lookup(flat(ordered), at), is_integer)
    drops = xp.reshape(halves[..., :-1] - halves[..., 1:], (n_columns, -1))
    n_gaps = min(_MOST_GAP_CUTS, drops.shape[1])
    chosen = to_host(xp.argsort(drops, axis=1, stable=True)[:, :n_gaps])
    chosen = chosen + np.arange(n_columns)[:, None] * drops.shape[1]
    is_wide = -fetch(flat(drops), chosen) / _GAP_STRETCHES > np.sort(spans)[:, 128:129]
    return np.where(is_wide, zeros.in_table(fetch(flat(at[..., 1:]), chosen) - starts), 0)


def choose_cuts(
    run_ends: Array,
    bounds: np.ndarray,
    n_present: np.ndarray,
    zeros: Zeros,
    n_rows: int,
    max_bins: int,
    cut_tails: np.ndarray,
    gaps: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the highest value of every bin but the last, as an index into `run_ends`.

    `run_ends` holds the position of the last copy of each distinct value in the flattened,
    sorted (n_columns, n_rows) block, and column c owns run_ends[bounds[c] : bounds[c + 1]].
    `gaps` are from `wide_gaps`. Returns (n_columns, width) indices, and which of them are in use.
    """
    firsts, lasts = bounds[:-1, None], bounds[1:, None] - 1
    n_distinct = lasts - firsts + 1
    width = min(max_bins - 1, n_rows)
    slots = np.arange(width)
    cuts = firsts + slots
    if width < n_rows and (n_distinct > max_bins).any():
        tailed, plain = (
            _quantile_rows(n_present, width, n_tail)
            for n_tail in (min(_MOST_TAIL_CUTS, width // 8), 0)
        )
        positions = np.where(cut_tails[:, None], tailed, plain)
        if gaps is not None and (n_gaps := min(gaps.shape[1], width // 8)):
            # Each takes the place of a quantile, from well inside the column.
            spacing = width // (n_gaps + 1)
            taken, gaps = slice(spacing, spacing * n_gaps + 1, spacing), gaps[:, :n_gaps]
            positions[:, taken] = np.where(gaps > 0, gaps, positions[:, taken])
            positions.sort()
        positions = zeros.in_block(np.maximum(positions - 1, 0))
        positions += np.arange(len(firsts))[:, None] * n_rows
        found = runs_at(run_ends, positions)
        # A value that holds several quantiles is cut off from the one below it too.
        found[:, 1:] -= found[:, 1:] == found[:, :-1]
        found = _distinct(found, firsts, lasts)
        # The cuts that such values freed are spread evenly over the distinct values.
        n_used = np.count_nonzero(found != _UNUSED, axis=1, keepdims=True)
        spare = firsts + (slots - n_used + 1) * n_distinct // (width - n_used + 1)
        found = _distinct(np.where(slots < n_used, found, spare), firsts, lasts)
        cuts = np.where(n_distinct > max_bins, found, cuts)
    in_use = cuts < lasts
    return np.where(in_use, cuts, 0), in_use


def runs_at(run_ends: Array, positions: np.ndarray) -> np.ndarray:
    """Find the first run that ends at or after each position."""
    found = namespace(run_ends).searchsorted(run_ends, beside(run_ends, positions.ravel()))
    return np.array(to_host(found)).reshape(positions.shape)
