// SHAP values and permuted errors, as in the array engine's shap.py and permutation.py.
#include "keys.cuh"

// Returns 0 for left and 1 for right. `places` are those of the node's tree.
__device__ __forceinline__ int side_of(const int64* node, int64 key, const int64* level_starts,
                                       const uint16* places) {
  const int64 level_start = level_starts[node[1] >> FEATURE_SHIFT];
  if (level_start >= 0 && key != MISSING_KEY) {
    const int place = places[level_start + (int64)float_of(key)];
    key = place == MISSING_PLACE ? MISSING_KEY : place;
  }
  return key == MISSING_KEY ? (int)(node[1] >> TEST_SHIFT) & 1 : key > node[0];
}

__device__ __forceinline__ double rounded_by(double rounder, double term) {
  return (term + rounder) - rounder;
}

// Sums of multiples of one unit are exact, so the order of these additions cannot show.
__device__ __forceinline__ void add_part(double* sum, double part) {
  if (part != 0) atomicAdd(sum, part);
}

// A thread keeps a record of the split at each depth of its path. A warp's lanes lie side by side.
struct Record {
  int* trail;
  double* numbers;

  __device__ int& player() const { return trail[0]; }
  __device__ int& left() const { return trail[WARP]; }          // the child, counted from the root
  __device__ int& side() const { return trail[2 * WARP]; }      // being visited, or 2 after both
  __device__ int& own_side() const { return trail[3 * WARP]; }  // -1 if the row has strayed
  __device__ double& cover() const { return numbers[0]; }
  // This holds the chance of reaching a child, and later its expected output.
  __device__ double& child(int side, int point) const {
    return numbers[(1 + 2 * point + side) * WARP];
  }
  __device__ double if_known(int side, double share) const {
    return own_side() < 0 ? share : own_side() == side;
  }
};

// One thread owns one row in one pair of a tree and an output, and then those a grid further on.
// It goes through the tree depth first, as do its neighbours, so that a warp stays together.
extern "C" __global__ void shap_sums(const int64* nodes, const int64* tree_starts,
                                     const int64* entry_starts, const uint16* entry_columns,
                                     const double* entry_values, const int64* level_starts,
                                     const uint16* places, int64 n_levels, const double* shares,
                                     const unsigned* outputs, const int64* players,
                                     const double* points, int n_points, int most_depth,
                                     double coarse, double fine, const int64* pairs, int64 n_pairs,
                                     const int64* keys, int64 n_rows, int64 n_players,
                                     int64 n_outputs, int* trails, double* paths, double* sums) {
  const int64 first_record = thread_in_grid() / WARP * (most_depth + 1);
  const auto record_at = [&](int depth) {
    return Record{trails + (first_record + depth) * 4 * WARP + lane_number(),
                  paths + (first_record + depth) * (1 + 2 * n_points) * WARP + lane_number()};
  };
  for (int64 task = thread_in_grid(); task < n_pairs * n_rows; task += threads_in_grid()) {
    const int64 row = task % n_rows, tree = pairs[task / n_rows * 2], root = tree_starts[tree];
    const int output = (int)pairs[task / n_rows * 2 + 1];
    const auto is_open = [&](int64 number) {
      return nodes[2 * number + 1] >= 0 && (outputs[number] >> (output % OUTPUT_BITS) & 1);
    };
    // Returns the output of a node that is not open. If it is a split, no leaf below adds to that.
    const auto value_of = [&](int64 number) {
      const int64 word = nodes[2 * number], first = entry_starts[tree] + (word & LOW_WORD);
      const int n_entries = nodes[2 * number + 1] < 0 ? (int)(word >> 32) : 0;
      for (int entry = 0; entry < n_entries; ++entry) {
        if (entry_columns[first + entry] == output) return entry_values[first + entry];
      }
      return 0.0;
    };

    // Depth 0 stands for all that is above the root: the row follows it, with a cover of 1.
    const Record above = record_at(0);
    above.left() = above.side() = above.own_side() = 0;
    above.cover() = 1.0;
    for (int point = 0; point < n_points; ++point) above.child(0, point) = 1.0;
    for (int depth = 0; depth || !above.side();) {
      const Record split = record_at(depth), parent = record_at(greater(depth - 1, 0));
      const int side = split.side(), from = parent.side();
      const int64 left = root + split.left();
      const double cover = split.cover();
      if (side == 2) {
        const bool is_left_open = is_open(left), is_right_open = is_open(left + 1);
        const double left_value = value_of(left), right_value = value_of(left + 1);
        const double left_share = shares[left], right_share = shares[left + 1];
        const double to_left = split.if_known(0, left_share);
        const double to_right = split.if_known(1, right_share);
        double total = 0;
        for (int point = 0; point < n_points; ++point) {
          const double unknown = cover * points[n_points + point];
          const double scale = 1.0 / (unknown + points[point]), known = points[point] * scale;
          const double low = is_left_open ? split.child(0, point) : left_value;
          const double high = is_right_open ? split.child(1, point) : right_value;
          double& own = parent.child(from, point);
          total += cover * scale * scale * points[2 * n_points + point] * own * (high - low);
          own = (unknown * scale * left_share + known * to_left) * low +
                (unknown * scale * right_share + known * to_right) * high;
        }
        if (split.own_side() >= 0) {
          const double term = total * (split.own_side() ? left_share : -right_share);
          const double rough = rounded_by(coarse, term);
          double* sum = sums + (output * n_players + split.player()) * n_rows + row;
          add_part(sum, rough);
          add_part(sum + n_outputs * n_players * n_rows, rounded_by(fine, term - rough));
        }
        ++parent.side();
        --depth;
      } else if (!is_open(left + side)) {
        ++split.side();
      } else {
        const double share = shares[left + side], if_known = split.if_known(side, share);
        for (int point = 0; depth && point < n_points; ++point) {
          const double unknown = cover * points[n_points + point];
          const double scale = 1.0 / (unknown + points[point]), known = points[point] * scale;
          split.child(side, point) =
              parent.child(from, point) * (unknown * scale * share + known * if_known);
        }
        const int64* node = nodes + 2 * (left + side);
        const int64 feature = node[1] >> FEATURE_SHIFT;
        const int player = (int)players[feature];
        int last = depth;
        while (last && record_at(last).player() != player) --last;
        const Record earlier = record_at(last), next = record_at(++depth);
        next.player() = player;
        next.left() = split.left() + side + (int)(node[1] & LOW_WORD);
        next.side() = 0;
        next.cover() = earlier.cover() * shares[root + earlier.left() + earlier.side()];
        next.own_side() = earlier.own_side() != earlier.side()
                              ? -1
                              : side_of(node, keys[feature * n_rows + row], level_starts,
                                        places + tree * n_levels);
      }
    }
  }
}

// One thread owns one row and one player, and one warp 32 rows with the same player.
extern "C" __global__ void error_rises(const int64* nodes, const double* answers,
                                       const int64* level_starts, const uint16* places,
                                       const int64* players, int n_players, const int64* keys,
                                       int n_features, const double* truth, int n_targets,
                                       const double* weights, const int64* rows, int64 n_rows,
                                       int64 shift, double coarse, double fine, double* sums) {
  const int64 warp = thread_in_grid() / WARP, at = warp / n_players * WARP + lane_number();
  const int player = (int)(warp % n_players);
  double term = 0;
  if (at < n_rows) {
    const int64 row = rows[at], donor = rows[(at + shift) % n_rows];
    const auto child_of = [&](const int64* node, bool is_permuted) {
      const int64 feature = node[1] >> FEATURE_SHIFT;
      const int64 source = is_permuted && players[feature] == player ? donor : row;
      const int side = side_of(node, keys[source * n_features + feature], level_starts, places);
      return node + 2 * ((node[1] & LOW_WORD) + side);
    };
    const auto error_from = [&](const int64* node, bool is_permuted) {
      while (node[1] >= 0) node = child_of(node, is_permuted);
      double error = 0;
      for (int target = 0; target < n_targets; ++target) {
        const double gap = answers[(node[0] & LOW_WORD) + target] - truth[row * n_targets + target];
        error += lesser(gap * gap, 1.0);
      }
      return error;
    };
    // The two walks are one as far as the first split on the player.
    const int64* fork = nodes;
    while (fork[1] >= 0 && players[fork[1] >> FEATURE_SHIFT] != player)
      fork = child_of(fork, false);
    term = (error_from(fork, true) - error_from(fork, false)) * weights[row];
  }
  const double rough = rounded_by(coarse, term);
  const double rough_sum = warp_reduce(rough, Add());
  const double rest_sum = warp_reduce(rounded_by(fine, term - rough), Add());
  if (lane_number() == 0) {
    add_part(sums + player, rough_sum);
    add_part(sums + n_players + player, rest_sum);
  }
}
