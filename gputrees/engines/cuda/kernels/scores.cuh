// How good a split is, and which of two is better, as in the array engine's scores.py and
// search.py. ONE_CHANNEL is set for targets of one weighted number, where the criterion is always
// SQUARES.
#include "arguments.cuh"
#include "elementary.cuh"

constexpr double WORST = -0x1p1023;

// The sums over some rows. `total` is known only with ONE_CHANNEL.
struct Side {
  double weight, total;
  int n_rows;  // those of positive weight, if `min_rows_leaf` needs them
};

__device__ __forceinline__ Side operator+(const Side& a, const Side& b) {
  return {a.weight + b.weight, a.total + b.total, a.n_rows + b.n_rows};
}

__device__ __forceinline__ double x_log_x(double x) { return x * portable_log(x); }

// A split's score, built up one channel at a time.
struct Score {
  int criterion;
  bool needs_gain;
  double left_weight, right_weight;
  double sum = 0, left_most = 0, right_most = 0;
  double of_node = 0;  // the part of the gain that no split changes

  __device__ __forceinline__ void add(double left, double right) {
    if (criterion == ENTROPY) {
      sum += x_log_x(left) + x_log_x(right);
      if (needs_gain) of_node += x_log_x(left + right);
      return;
    }
    const double difference = left * right_weight - right * left_weight;
    sum += difference * difference;
    if (criterion == ERRORS) {
      left_most = greater(left_most, left);
      right_most = greater(right_most, right);
      of_node = greater(of_node, left + right);
    }
  }

  __device__ __forceinline__ double tie_score() const {
    if (criterion == ENTROPY) return sum - (x_log_x(left_weight) + x_log_x(right_weight));
    return sum / (left_weight * right_weight);
  }
};

// The best split of one node that one thread has seen.
struct Best {
  double score = WORST, tie_score = WORST, balance = 0;
  int64 order = 0;  // the last tie-break: lower is better
  double left_weight = 0, left_total = 0, of_node = 0;
  bool missing_left = false, takes_all = false;

  __device__ __forceinline__ bool exists() const { return balance > 0; }

  // Considers the splits at one cut: with missing values on the right, then on the left. Returns
  // whether either is the best so far. `add_channels(score, with_missing)` feeds a `Score`.
  template <class AddChannels>
  __device__ __forceinline__ bool consider(const Growth& growth, const double* limits,
                                           const Side& below_cut, const Side& missing,
                                           const Side& node, int64 cut_order,
                                           AddChannels add_channels) {
    const bool has_missing = missing.weight > 0;
    const bool is_last = below_cut.weight + missing.weight == node.weight;
    const int n_splits = has_missing + !is_last;
    bool improved = false;
#pragma unroll 1
    for (int with_missing = 0; with_missing < n_splits; ++with_missing) {
      const Side left = with_missing ? below_cut + missing : below_cut;
      const double right_weight = node.weight - left.weight;
      const double lighter = lesser(left.weight, right_weight);
      if (lighter < limits[MIN_WEIGHT]) continue;
      if (growth.min_rows_leaf > 1 &&
          lesser(left.n_rows, node.n_rows - left.n_rows) < growth.min_rows_leaf)
        continue;

      const double l2 = growth.boosting ? limits[L2] : 0.0;
      Score parts{ONE_CHANNEL ? SQUARES : growth.criterion, limits[MIN_GAIN] != 0, left.weight + l2,
                  right_weight + l2};
      if (ONE_CHANNEL) {
        parts.add(left.total, node.total - left.total);
      } else {
        add_channels(parts, with_missing);
      }
      const double new_tie_score = parts.tie_score();
      const double new_score =
          parts.criterion == ERRORS ? parts.left_most + parts.right_most : new_tie_score;
      const int64 new_order = 2 * cut_order + with_missing;
      const bool is_better = new_score != score           ? new_score > score
                             : new_tie_score != tie_score ? new_tie_score > tie_score
                             : lighter != balance         ? lighter > balance
                                                          : new_order < order;
      if (!is_better) continue;
      score = new_score;
      tie_score = ONE_CHANNEL ? new_score : new_tie_score;
      balance = lighter;
      order = new_order;
      left_weight = left.weight;
      left_total = left.total;
      of_node = parts.of_node;
      // A node that holds no missing value sends later ones to its heavier side.
      missing_left = has_missing ? with_missing : left.weight > right_weight;
      takes_all = is_last;
      improved = true;
    }
    return improved;
  }

  // Whether this is the best of a team's. `highest` gives the team's highest of a number.
  template <class Highest>
  __device__ __forceinline__ bool wins(const Growth& growth, Highest highest) const {
    bool is_in = exists();
    const auto narrow = [&](double key) { is_in = (key == highest(is_in ? key : WORST)) && is_in; };
    narrow(score);
    if (!ONE_CHANNEL && growth.criterion == ERRORS) narrow(tie_score);
    narrow(balance);
    narrow(-(double)order);
    return is_in;
  }

  __device__ __forceinline__ bool is_worthwhile(const Growth& growth, const double* limits,
                                                const Side& node) const {
    if (growth.boosting) {
      const double l2 = limits[L2];
      return score > (node.total * node.total) * (l2 / (node.weight + l2) + GAIN_FLOOR);
    }
    if (limits[MIN_GAIN] == 0) return true;
    const int criterion = ONE_CHANNEL ? SQUARES : growth.criterion;
    const double gain = criterion == ENTROPY  ? score + (x_log_x(node.weight) - of_node)
                        : criterion == ERRORS ? score - of_node
                                              : score / node.weight;
    return gain >= limits[MIN_GAIN];
  }
};

__device__ __forceinline__ const double* limits_of(const Growth& growth, int tree) {
  return growth.limits + (int64)tree * (L2 + 1);
}
