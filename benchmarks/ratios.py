"""Comparisons of gputrees with its peers, set by set."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean, median

from benchmarks.cases import Result

NOT_MEASURED = "not measured"


def pairs(
    results: Sequence[Result], figure: str, peers: Sequence[str], ours: str = "gputrees"
) -> dict[str, tuple[float, float]]:
    """Our `figure` and the least among `peers`, for each set that has both."""
    measured = [result for result in results if result.get(figure) is not None]
    paired = {}
    for own in measured:
        rivals = [
            result[figure]
            for result in measured
            if result["dataset"] == own["dataset"] and result["label"] in peers
        ]
        if own["label"] == ours and rivals:
            paired[own["dataset"]] = (own[figure], min(rivals))
    return paired


def speed_ups(
    results: Sequence[Result], figure: str, peers: Sequence[str], ours: str = "gputrees"
) -> dict[str, float]:
    """How many times as fast as the fastest of `peers` we are on each set."""
    return {name: peer / own for name, (own, peer) in pairs(results, figure, peers, ours).items()}


def speed_summary(
    results: Sequence[Result], figure: str, peers: Sequence[str], ours: str = "gputrees"
) -> str:
    ratios = speed_ups(results, figure, peers, ours)
    if not ratios:
        return NOT_MEASURED
    worst = min(ratios, key=ratios.__getitem__)
    text = f"{geometric_mean(ratios.values()):.2f}× as fast"
    if len(ratios) > 1:
        text += f" (geometric mean of {len(ratios)} sets); worst {ratios[worst]:.2f}× on {worst}"
    return text


def score_summary(results: Sequence[Result], peer: str, ours: str = "gputrees") -> str:
    """Our lead in accuracy or R², in points of 0.01."""
    paired = pairs(results, "score", [peer], ours)
    leads = {name: 100 * (own - other) for name, (own, other) in paired.items()}
    if not leads:
        return NOT_MEASURED
    worst = min(leads, key=leads.__getitem__)
    return f"{fmean(leads.values()):+.2f} points on average; worst {leads[worst]:+.2f} on {worst}"


def loss_summary(results: Sequence[Result], peer: str, ours: str = "gputrees") -> str:
    """How far our loss lies above the peer's."""
    paired = pairs(results, "loss", [peer], ours)
    excess = {name: own / other - 1 for name, (own, other) in paired.items()}
    if not excess:
        return NOT_MEASURED
    worst = max(excess, key=excess.__getitem__)
    return f"{fmean(excess.values()):+.2%} on average; worst {excess[worst]:+.2%} on {worst}"


def quotient(top: float | None, bottom: float | None, form: str = "{:.2f}×") -> str:
    return NOT_MEASURED if top is None or not bottom else form.format(top / bottom)


def median_ratio(
    tops: Sequence[float | None], bottoms: Sequence[float | None], unit: str = "×"
) -> str:
    """The median and range of the ratios of two figures that were measured in turns."""
    ratios = [top / bottom for top, bottom in zip(tops, bottoms, strict=False) if top and bottom]
    if not ratios:
        return NOT_MEASURED
    return f"{median(ratios):.2f}{unit} (median; {min(ratios):.2f} to {max(ratios):.2f})"
