// The two ends of a boosting round: its gradients, as in losses.py, and its steps.
#include "arithmetic.cuh"

// Calls `take(output, negative_gradient, hessian)` for each output of one row, and returns the
// row's loss.
template <class Take>
__device__ __forceinline__ double pointwise(int loss, const double* raw_predictions, int n_outputs,
                                            int64 n_rows, double y, Take take) {
  const double raw = raw_predictions[0];
  if (loss == SQUARED_LOSS) {
    const double residual = y - raw;
    take(0, residual, 1.0);
    return residual * residual;
  }
  if (loss == POISSON_LOSS) {
    const double mean = portable_exp(raw);
    take(0, y - mean, mean);
    return mean - y * raw;
  }
  if (loss == BINARY_LOSS) {
    const double sign = 2.0 * y - 1.0, margin = sign * raw;
    const double odds = portable_exp(-fabs(raw));
    const double likelier = 1.0 / (1.0 + odds), rarer = odds * likelier;
    take(0, sign * (margin >= 0.0 ? rarer : likelier), likelier * rarer);
    return portable_log(1.0 + odds) + greater(-margin, 0.0);
  }
  double highest = raw, total = 0, of_class = 0;
  for (int index = 1; index < n_outputs; ++index)
    highest = greater(highest, raw_predictions[index * n_rows]);
  for (int index = 0; index < n_outputs; ++index)
    total += portable_exp(raw_predictions[index * n_rows] - highest);
  for (int index = 0; index < n_outputs; ++index) {
    const double shifted = raw_predictions[index * n_rows] - highest,
                 share = portable_exp(shifted) / total;
    if (index == y) of_class = shifted;
    take(index, (index == y ? 1.0 : 0.0) - share, share * (1.0 - share));
  }
  return portable_log(total) - of_class;
}

// A pair holds a row's derivatives for one output.
struct __align__(16) Pair {
  double hessian, negative_gradient;
};

// One thread owns some rows, and writes their weighted derivatives and losses. `largest` gets the
// largest of each kind, though only its high word: that is enough to tell its exponent.
extern "C" __global__ void measure_derivatives(int loss, const double* raw_predictions,
                                               int n_outputs, int64 n_rows, const double* y,
                                               const double* weights, double* sums, double* losses,
                                               double* largest) {
  // The bits of magnitudes sort as they do, and put a NaN above all.
  int bits[3] = {};
  const auto see = [](int& highest, double term) {
    highest = greater(highest, (int)(__double_as_longlong(term) >> 32) & 0x7FFFFFFF);
    return term;
  };
  for (int64 row = thread_in_grid(); row < n_rows; row += threads_in_grid()) {
    const double weight = weights[row];
    const auto take = [&](int output, double negative_gradient, double hessian) {
      ((Pair*)sums)[output * n_rows + row] = {see(bits[0], hessian * weight),
                                              see(bits[1], negative_gradient * weight)};
    };
    const double row_loss = pointwise(loss, raw_predictions + row, n_outputs, n_rows, y[row], take);
    losses[row] = see(bits[2], row_loss * weight);
  }
#pragma unroll
  for (int kind = 0; kind < 3; ++kind) {
    const int in_block = block_reduce(bits[kind], Greatest{});
    if (threadIdx.x == 0) atomicMax((uint64*)largest + kind, (uint64)in_block << 32);
  }
}

// Multiplying by this is the same as dividing by the power of two.
__device__ __forceinline__ double inverse_of(double power) {
  return power_of_two(1023 - (__double_as_longlong(power) >> 52));
}

// One thread owns some rows, and rounds their derivatives to the units that `largest` allows.
// `scales` starts at zero. `n_all_rows` counts those of other workers too.
extern "C" __global__ void round_derivatives(int n_outputs, int64 n_rows, int64 n_all_rows,
                                             const double* losses, const double* largest,
                                             double* sums, double* scales) {
  const double hessian_unit = quantum(largest[0], n_all_rows),
               gradient_unit = quantum(largest[1], n_all_rows);
  const double loss_unit = quantum(largest[2], n_all_rows);
  for (int64 at = thread_in_grid(); at < n_outputs * n_rows; at += threads_in_grid()) {
    const Pair pair = ((Pair*)sums)[at];
    ((Pair*)sums)[at] = {greater(rint(pair.hessian * inverse_of(hessian_unit)), 1.0),
                         rint(pair.negative_gradient * inverse_of(gradient_unit))};
  }
  double total = 0;
  for (int64 row = thread_in_grid(); row < n_rows; row += threads_in_grid())
    total += rint(losses[row] * inverse_of(loss_unit));
  total = block_reduce(total, Add{});
  // Whole multiples of one unit add exactly, in any order.
  if (threadIdx.x == 0) atomicAdd(scales + 2, total * loss_unit);
  if (thread_in_grid() == 0) {
    scales[0] = hessian_unit;
    scales[1] = gradient_unit;
  }
}

// One warp adds a leaf's step for the draws from `start` to `stop`, at most STEP_TILE of them.
__device__ __forceinline__ void add_step(double* raw_predictions, const int64* draws, int64 start,
                                         int64 stop, double step) {
  constexpr int N_TURNS = STEP_TILE / WARP;
  if (start >= stop) return;
  int rows[N_TURNS];
  double old_raw[N_TURNS];
  start += lane_number();
#pragma unroll
  for (int turn = 0; turn < N_TURNS; ++turn)
    rows[turn] = start + turn * WARP < stop ? (int)draws[start + turn * WARP] : -1;
#pragma unroll
  for (int turn = 0; turn < N_TURNS; ++turn)
    old_raw[turn] = rows[turn] < 0 ? 0.0 : raw_predictions[rows[turn]];
#pragma unroll
  for (int turn = 0; turn < N_TURNS; ++turn) {
    if (rows[turn] >= 0) raw_predictions[rows[turn]] = old_raw[turn] + step;
  }
}

// The draws are cut at every multiple of STEP_TILE. One warp owns one leaf: it adds the step up to
// the leaf's first cut, and writes the leaf's number in `owners` for each of its cuts.
extern "C" __global__ void add_first_steps(double* raw_predictions, int64 n_rows,
                                           const int64* draws, const int64* nodes, int64 n_nodes,
                                           const double* steps, int64* owners) {
  const int64 index = thread_in_grid() / WARP;
  if (index >= n_nodes) return;
  const int64* node = nodes + index * N_NODE_FIELDS;
  if (node[TEST] >= 0) return;
  const int64 stop = node[START] + node[SIZE],
              first_tile = (node[START] + STEP_TILE - 1) / STEP_TILE;
  for (int64 tile = first_tile + lane_number(); tile * STEP_TILE < stop; tile += WARP)
    owners[tile] = index;
  add_step(raw_predictions + node[TREE] * n_rows, draws, node[START],
           lesser(first_tile * STEP_TILE, stop), steps[index]);
}

// One warp owns the draws from one cut to the next, or to the end of their leaf.
extern "C" __global__ void add_other_steps(double* raw_predictions, int64 n_rows,
                                           const int64* draws, const int64* nodes, int64 n_tiles,
                                           const double* steps, const int64* owners) {
  const int64 tile = thread_in_grid() / WARP;
  if (tile >= n_tiles) return;
  const int64* node = nodes + owners[tile] * N_NODE_FIELDS;
  const int64 stop = lesser(node[START] + node[SIZE], (tile + 1) * STEP_TILE);
  add_step(raw_predictions + node[TREE] * n_rows, draws, tile * STEP_TILE, stop,
           steps[owners[tile]]);
}
