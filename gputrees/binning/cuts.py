"""Where a column's bins end."""

from gputrees.core.arrays import Array, arange, flat, lookup, namespace
from gputrees.core.keys import floats_of, keys_of_codes

_UNUSED = 2**62
_MOST_TAIL_CUTS = 10
_MOST_GAP_CUTS, _WIDE_STRETCHES = 8, 4
_GAP_STRETCHES = 128  # that a wide gap would hold: 1.5 standard deviations of a normal column


def _distinct(cuts: Array, firsts: Array, lasts: Array) -> Array:
    """Each row's different cuts within [first, last), ascending, and then _UNUSED."""
    xp = namespace(cuts)
    cuts = xp.sort(xp.where((firsts <= cuts) & (cuts < lasts), cuts, _UNUSED), axis=1)
    rest = xp.where(cuts[:, 1:] == cuts[:, :-1], _UNUSED, cuts[:, 1:])
    return xp.sort(xp.concat([cuts[:, :1], rest], axis=1), axis=1)


def _quantile_rows(n_present: Array, n_cuts: int, n_tail: int) -> Array:
    """For each column, how many of its sorted rows lie up to each cut, ascending."""
    xp = namespace(n_present)
    n_body = n_cuts - 2 * n_tail
    body = (arange(n_present, n_body) + 1) * n_present // (n_body + 1)
    # The outermost bins are halved again and again, so that a step far out in a tail is found.
    tail = (n_present // (n_body + 1)) >> (arange(n_present, n_tail) + 1)
    return xp.concat([xp.flip(tail, axis=1), body, n_present - tail], axis=1)


def _halves(ordered: Array, n_present: Array, rows: Array, is_integer: bool) -> Array:
    """Half the values at (n_columns, k) rows of sorted columns, so that no difference overflows."""
    xp = namespace(ordered)
    found = lookup(flat(ordered), rows + (arange(rows, rows.shape[0]) * ordered.shape[1])[:, None])
    keys = keys_of_codes(found) if found.dtype == xp.int32 else found
    keys = xp.where(n_present[:, None] > 0, keys, 0)
    return (xp.astype(keys, xp.float64) if is_integer else floats_of(keys)) * 0.5


def has_long_tail(ordered: Array, n_present: Array, is_integer: bool) -> Array:
    """Whether an outermost bin of a column would span more than all the bins between those two."""
    xp = namespace(ordered)
    last, outer = xp.maximum(n_present - 1, 0), n_present // 256
    rows = xp.stack([0 * last, outer, last - outer, last], axis=1)
    ends = _halves(ordered, n_present, rows, is_integer)
    spans = ends[:, 1:] - ends[:, :-1]
    return xp.maximum(spans[:, 0], spans[:, 2]) > spans[:, 1]


def _widest(spans: Array, count: int) -> Array:
    """The flat positions of each row's `count` largest spans."""
    xp = namespace(spans)
    order = xp.argsort(0.0 - spans, axis=1, stable=True)[:, : min(count, spans.shape[1])]
    return order + (arange(order, spans.shape[0]) * spans.shape[1])[:, None]


def wide_gaps(ordered: Array, n_present: Array, is_integer: bool) -> Array:
    """For each column, how many sorted rows lie below each of its widest gaps, or 0 for no gap.

    Values beyond such a gap must not share a bin with ordinary ones, however few they are. Only
    the widest of 256 even stretches of rows are searched.
    """
    xp, (n_columns, n_rows) = namespace(ordered), ordered.shape
    last = xp.maximum(n_present - 1, 0)[:, None]
    bounds = arange(last, 257) * last // 256
    ends = _halves(ordered, n_present, bounds, is_integer)
    spans = ends[:, 1:] - ends[:, :-1]
    widest = _widest(spans, _WIDE_STRETCHES)
    firsts, stops = (lookup(flat(b), widest)[..., None] for b in (bounds[:, :-1], bounds[:, 1:]))
    below = xp.minimum(firsts + arange(last, n_rows // 256 + 1), stops)
    below, above = (xp.reshape(r, (n_columns, -1)) for r in (below, xp.minimum(below + 1, stops)))
    low, high = (_halves(ordered, n_present, rows, is_integer) for rows in (below, above))
    chosen = _widest(high - low, _MOST_GAP_CUTS)
    usual = xp.sort(spans, axis=1)[:, 128:129]
    is_wide = lookup(flat(high - low), chosen) / _GAP_STRETCHES > usual
    return xp.where(is_wide, lookup(flat(above), chosen), 0)


def choose_cuts(
    run_ends: Array,
    bounds: Array,
    n_present: Array,
    n_rows: int,
    max_bins: int,
    cut_tails: Array,
    gaps: Array | None,
) -> tuple[Array, Array]:
    """The highest value of every bin but the last, as an index into `run_ends`.

    `run_ends` holds the position of the last copy of each distinct value in the flattened,
    sorted (n_columns, n_rows) block, and column c owns run_ends[bounds[c] : bounds[c + 1]].
    `gaps` are from `wide_gaps`. Returns (n_columns, width) indices, and which of them are in use.
    """
    xp = namespace(run_ends)
    firsts, lasts = bounds[:-1][:, None], bounds[1:][:, None] - 1
    n_distinct = lasts - firsts + 1
    width = min(max_bins - 1, n_rows)
    slots = arange(bounds, width)
    cuts = firsts + slots
    if width < n_rows and xp.any(n_distinct > max_bins):
        tailed, plain = (
            _quantile_rows(n_present[:, None], width, n_tail)
            for n_tail in (min(_MOST_TAIL_CUTS, width // 8), 0)
        )
        positions = xp.where(cut_tails[:, None], tailed, plain)
        if gaps is not None and (n_gaps := min(gaps.shape[1], width // 8)):
            # Each takes the place of a quantile, from well inside the column.
            step = width // (n_gaps + 1)
            taken, gaps = slice(step, step * n_gaps + 1, step), gaps[:, :n_gaps]
            positions[:, taken] = xp.where(gaps > 0, gaps, positions[:, taken])
            positions = xp.sort(positions, axis=1)
        positions = xp.maximum(positions - 1, 0)
        positions += (arange(bounds, firsts.shape[0]) * n_rows)[:, None]
        found = xp.reshape(xp.searchsorted(run_ends, flat(positions)), positions.shape)
        # A value that holds several quantiles is cut off from the one below it too.
        repeats = xp.astype(found[:, 1:] == found[:, :-1], xp.int64)
        found = _distinct(xp.concat([found[:, :1], found[:, 1:] - repeats], axis=1), firsts, lasts)
        # The cuts that such values freed are spread evenly over the distinct values.
        n_used = xp.sum(xp.astype(found != _UNUSED, xp.int64), axis=1, keepdims=True)
        spare = firsts + (slots - n_used + 1) * n_distinct // (width - n_used + 1)
        found = _distinct(xp.where(slots < n_used, found, spare), firsts, lasts)
        cuts = xp.where(n_distinct > max_bins, found, cuts)
    in_use = cuts < lasts
    return xp.where(in_use, cuts, 0), in_use
