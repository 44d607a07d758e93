"""Launches the kernels for SHAP values and permuted errors."""

import numpy as np

from gputrees.core.arrays import Array
from gputrees.core.keys import keys_of
from gputrees.engines.contract import Game, Trial
from gputrees.engines.cuda import layout, programs
from gputrees.engines.cuda.launcher import Launcher, blocks_for
from gputrees.engines.cuda.options import Options

_PATH_SHARE = 4  # the threads' paths take at most one part in this many of the free memory


def shap_sums(
    launcher: Launcher, options: Options, game: Game, pairs: Array, cells: Array
) -> Array:
    runtime, threads, here = launcher.runtime, options.traversal_threads, launcher.runtime.asarray
    n_rows, n_pairs, n_points = cells.shape[0], pairs.shape[0], game.points.shape[1]
    keys = here(keys_of(cells).T)
    sums = runtime.zeros((2, game.n_outputs, game.n_players, n_rows), np.float64)
    # As in `Record`: four ints, a cover, and two numbers for each point.
    n_records, n_ints, n_numbers = threads * (game.depth + 1), 4, 1 + 2 * n_points
    affordable = runtime.free_bytes() // (_PATH_SHARE * n_records * (4 * n_ints + 8 * n_numbers))
    n_tasks = n_pairs * n_rows
    n_blocks = min(blocks_for(n_tasks, threads), launcher.shares(1, n_tasks, 1), affordable or 1)
    launcher.launch(
        programs.EXPLAINING,
        "shap_sums",
        n_blocks,
        threads,
        *(*map(here, game.trees[:7]), game.trees.places.shape[1]),
        *map(here, (game.shares, game.outputs, game.players, game.points)),
        *(n_points, game.depth, *game.rounders, here(pairs), n_pairs),
        *(keys, n_rows, game.n_players, game.n_outputs),
        runtime.empty(n_blocks * n_records * n_ints, np.int32),
        runtime.empty(n_blocks * n_records * n_numbers, np.float64),
        sums,
    )
    return sums


def error_rises(
    launcher: Launcher, options: Options, trial: Trial, rows: Array, shift: int
) -> Array:
    tree, threads, here = trial.tree, options.traversal_threads, launcher.runtime.asarray
    sums = launcher.runtime.zeros((2, trial.n_players), np.float64)
    n_warps = blocks_for(rows.shape[0], layout.WARP) * trial.n_players
    launcher.launch(
        programs.EXPLAINING,
        "error_rises",
        blocks_for(n_warps * layout.WARP, threads),
        threads,
        *map(here, (tree.nodes, tree.entry_values, tree.level_starts, tree.places, trial.players)),
        *(trial.n_players, here(trial.keys), trial.keys.shape[1]),
        *(here(trial.truth), trial.truth.shape[1], here(trial.weights)),
        *(here(rows), rows.shape[0], shift, *trial.rounders, sums),
    )
    return sums
