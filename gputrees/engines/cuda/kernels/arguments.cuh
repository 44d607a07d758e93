// The structs that kernels take. Python reads these declarations to check and pack their values.
#include "basics.cuh"

// This is the `EncodedTable` of contract.py.
struct Table {
  const uint8* bins;
  const uint8* bins_by_row;
  const int* codes;
  const int64* columns;
  const int64* values;
  int n_rows;
  int n_features;
  int n_coded;
  int row_bytes;  // of `bins_by_row`
};

// These are the `Targets` of contract.py, in integers. With classes, a row's amounts are its weight
// and its class.
struct Targets {
  const int64* amounts;
  const int64* labels;
  int64 set_size;  // from one tree's amounts to the next; 0 if they share them
  int width;       // of a row of `amounts`
  int n_labels;
  int n_classes;
  bool carries_labels;  // the draws hold all that a row adds: see `label_in` in rows.cuh
  // `Rule.signs`, read only with HAS_SIGNS. In `Growth`, they would take it over 128 bytes, which
  // compiles to more instructions.
  const int64* signs;
};

// This holds the rule and the batch, and tells how `sizing.py` divided the work.
struct Growth {
  const int* feature_orders;
  const double* limits;
  const uint16* places;
  int64* draws;
  int64* spare_draws;
  int64* histograms;  // stored ones: see stored.cuh
  int64 n_levels;
  int64 slot_words;
  int n_orders;
  int order_length;
  int search;
  int max_features;
  int least_rows;  // of a node that is searched
  int min_rows_leaf;
  int small_rows;
  int medium_rows;
  int tile_rows;
  int stored_rows;
  int sorted_rows;
  int n_stored;
  int n_buckets;
  int fill_width;
  bool subtracts;
};

// This holds a frontier's nodes, and the work space that goes with them. See layout.py.
struct Frontier {
  int64* nodes;
  int64* notes;
  int* lists;
  int64* counters;
  int64 list_size;
  int n_nodes;
  int chunk_nodes;
  int first_slot;  // the first stored histogram that no earlier frontier uses
};

// These are the `Trees` of trees.py, with the cells to send down them.
struct Traversal {
  const int64* nodes;
  const int64* tree_starts;
  const int64* entry_starts;
  const uint16* entry_columns;
  const double* entry_values;
  const int64* level_starts;
  const uint16* places;
  const int* cells;  // of any type
  int64 n_levels;
  int64 n_rows;
  int n_features;
  int n_trees;
  int cell_type;
};
