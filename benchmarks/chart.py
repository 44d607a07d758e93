"""Draw the speed-ups in a run's JSON: `python -m benchmarks.chart FILE.json OUT.png`."""

import json
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.ratios import speed_ups

Series = dict[str, dict[str, float]]  # peer, then set, to speed-up

PANELS = {
    "Forest fit": ("forests", "fit_seconds", ["scikit-learn", "intelex"]),
    "Forest prediction": ("forests", "predict_seconds", ["scikit-learn", "intelex"]),
    "Boosting fit": ("boosting", "fit_seconds", ["xgboost", "lightgbm"]),
}
PEERS = {
    "scikit-learn": ("scikit-learn", "#0072b2"),
    "intelex": ("scikit-learn-intelex", "#56b4e9"),
    "xgboost": ("XGBoost", "#d55e00"),
    "lightgbm": ("LightGBM", "#e69f00"),
}


def draw_panel(axes: Axes, title: str, series: Series, sets: list[str]) -> None:
    height = 0.76 / len(series)
    for position, (peer, ratios) in enumerate(series.items()):
        name, color = PEERS[peer]
        rows = np.array([sets.index(each) for each in ratios]) + (position + 0.5) * height - 0.38
        bars = axes.barh(rows, list(ratios.values()), 0.92 * height, color=color, label=name)
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        axes.bar_label(bars, fmt="{:.1f}×", padding=3, fontsize=8, bbox=backing)
    axes.axvline(1, color="0.25", linewidth=0.8, linestyle="--")
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_yticks(range(len(sets)), sets)
    axes.set_ylim(len(sets) - 0.5, -0.5)
    axes.set_xticks([1], ["1×"])
    axes.margins(x=0.15)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.05), ncols=2, frameon=False, fontsize=9)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("json", type=Path, help="written by `python -m benchmarks --json`")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    report = json.loads(options.json.read_text())
    panels: dict[str, Series] = {}
    for title, (suite, key, peers) in PANELS.items():
        results = [result for result in report["results"] if result["suite"] == suite]
        if series := {peer: found for peer in peers if (found := speed_ups(results, key, [peer]))}:
            panels[title] = series
    if not panels:
        parser.error(f"{options.json} compares nothing. Run `forests` or `boosting` with a peer.")
    ratios = [found for series in panels.values() for found in series.values()]
    sets = list(dict.fromkeys(name for found in ratios for name in found))
    figure = Figure(
        figsize=(max(7, 3.8 * len(panels)), 1.7 + 0.45 * len(sets)), layout="constrained"
    )
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, series) in zip(grid, panels.items(), strict=True):
        draw_panel(axes, title, series, sets)
    machine = report["machine"]
    figure.suptitle("How many times as fast gputrees is as each peer", fontweight="bold")
    figure.supxlabel(f"{machine['CPU']}; {machine['Threads']} threads", fontsize=8, color="0.4")
    figure.savefig(options.picture, dpi=130)


if __name__ == "__main__":
    main()
