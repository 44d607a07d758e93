// What the table and the targets hold for a row, as in the array engine's rows.py.
#include "arguments.cuh"
#include "hashing.cuh"
#include "keys.cuh"

__device__ __forceinline__ uint64 row_offset(const Table& table, int row) {
  return (uint64)(unsigned)row * pinned<unsigned>(table.row_bytes);
}
__device__ __forceinline__ const uint8* bins_of_row(const Table& table, int row) {
  return table.bins_by_row + row_offset(table, row);
}

// A column is one feature, as one tree sees it.
struct Column {
  int feature;
  int n_bins;
  int code_column;
  bool is_integer;
  int64 value_start;
  const uint16* places;  // null but for a category

  __device__ __forceinline__ int64 key(const Table& table, int code) const {
    if (places) return code;
    return value_start >= 0 ? table.values[value_start + code] : key_of_code(code);
  }

  // Returns a row's code. That of a category is its level.
  __device__ __forceinline__ int stored_code(const Table& table, int row) const {
    if (code_column >= 0) return table.codes[(int64)row * table.n_coded + code_column];
    const int bin = bins_of_row(table, row)[feature];
    return bin == MISSING_BIN ? MISSING_CODE : bin;
  }

  // Returns a row's code. That of a category is its level's place in this tree's order.
  __device__ __forceinline__ int code(const Table& table, int row) const {
    const int code = stored_code(table, row);
    if (!places || code == MISSING_CODE) return code;
    const int place = places[code];
    return place == MISSING_PLACE ? MISSING_CODE : place;
  }

  __device__ __forceinline__ int category_bin(const Table& table, int row) const {
    return lesser(code(table, row) >> 8, MISSING_BIN);
  }

  // Draws a key from the lowest value up to, but not at, the highest.
  __device__ __forceinline__ int64 draw_threshold(const Table& table, int64 node_seed, int lowest,
                                                  int highest) const {
    if (lowest >= highest) return HIGHEST_KEY;
    const int64 low = key(table, lowest), high = key(table, highest);
    const double share = fraction(derive(node_seed, feature + FIRST_THRESHOLD));
    const int64 drawn =
        is_integer ? (int64)((uint64)low + (uint64)((double)((uint64)high - (uint64)low) * share))
                   : key_of(float_of(low) * (1.0 - share) + float_of(high) * share);
    return low <= drawn && drawn < high ? drawn : low;
  }
};

// `tree_places` are those of one tree, or null to leave categories as their levels.
__device__ __forceinline__ Column column_of(const Table& table, int feature,
                                            const uint16* tree_places) {
  const int64* fields = table.columns + (int64)feature * N_COLUMN_FIELDS;
  const bool is_placed = tree_places && fields[LEVEL_START] >= 0;
  return {feature,
          (int)fields[N_BINS],
          (int)fields[CODE_COLUMN],
          fields[IS_INTEGER] != 0,
          fields[VALUE_START],
          is_placed ? tree_places + fields[LEVEL_START] : nullptr};
}

__device__ __forceinline__ Column column_of(const Table& table, const Growth& growth, int tree,
                                            int feature) {
  return column_of(table, feature,
                   growth.n_levels ? growth.places + tree * growth.n_levels : nullptr);
}

// This is the order in which a node tries the features.
struct FeatureOrder {
  const int* shuffle;
  int start, n_features;

  __device__ __forceinline__ FeatureOrder(const Growth& growth, int64 node_seed)
      : shuffle(growth.feature_orders +
                (int64)((unsigned)node_seed % growth.n_orders) * growth.order_length),
        start((unsigned)(node_seed >> 32) % growth.order_length),
        n_features(growth.order_length) {}

  __device__ __forceinline__ int at(int position) const {
    // Past the end it wraps round. Before that, the difference is huge when unsigned.
    const int offset = start + position;
    return shuffle[lesser<unsigned>(offset, offset - n_features)];
  }
};

__device__ __forceinline__ Draw* draws_from(const Growth& growth, int64 start) {
  return (Draw*)growth.draws + start;
}

// Returns a drawn row's weight (index 0) or one of its weighted targets.
__device__ __forceinline__ int64 amount_of(const Targets& targets, int tree, Draw draw, int index) {
  const int64 first = tree * targets.set_size + (int64)draw.row * targets.width;
  return targets.amounts[first + index] * draw.times;
}

// If every row weighs 1 and its target is a small label, `total_roots` writes the label into the
// upper bits of each draw's `times`. No kernel then needs to gather a row's amounts or its label.
__device__ __forceinline__ int label_in(Draw draw) { return (unsigned)draw.times >> LABEL_SHIFT; }
__device__ __forceinline__ int times_in(Draw draw) { return draw.times & ((1 << LABEL_SHIFT) - 1); }

__device__ __forceinline__ int class_of(const Targets& targets, Draw draw) {
  if (targets.carries_labels) return label_in(draw);
  return (int)targets.labels[(int64)draw.row * targets.n_labels];
}

__device__ __forceinline__ bool labels_differ(const Targets& targets, Draw draw, Draw other) {
  if (targets.carries_labels) return label_in(draw) != label_in(other);
  const int64* labels = targets.labels + (int64)draw.row * targets.n_labels;
  const int64* others = targets.labels + (int64)other.row * targets.n_labels;
  if (labels[0] != others[0]) return true;
#pragma unroll 1
  for (int label = 1; label < targets.n_labels; ++label) {
    if (labels[label] != others[label]) return true;
  }
  return false;
}
