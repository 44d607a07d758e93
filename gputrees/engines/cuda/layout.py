"""Numbers that the kernels and the launch code share. `sources` writes them into every program."""

from gputrees.engines.contract import SMALL_NODE

WARP = 32
assert SMALL_NODE == WARP, "A small node is searched with one row in each lane."

SECTOR_BYTES = 32  # Global memory is read in aligned runs of this many bytes.

# This is set aside for the variables that a kernel declares beside its dynamic shared memory.
# `fill_histograms` declares none, and so may take all that a card has.
STATIC_SHARED_BYTES = 4096

# These are the most threads in a block of each kind. They bound a kernel's registers.
MOST_FILL_THREADS = 1024
MOST_SEARCH_THREADS = 256
MOST_SMALL_THREADS = 128

# Each of a frontier's lists has a counter of the same number. They are filled in no order. List k
# below MEDIUM_NODES holds the open nodes of up to 2 << k rows.
MEDIUM_NODES = 5
LARGE_NODES = 6
SORTED_NODES = 7  # for the fused exact search
SORTED_STARTS = 8  # beside SORTED_NODES: where its rows are sorted. The counter counts rows
HANDED_OVER = 9  # nodes for the array engine's exact search
TILES = 10  # the node of each tile; a node's tiles are consecutive
FILL_TILES = 11  # the tiles whose rows go into a stored histogram
TILE_LEFTS = 12  # beside TILES: how many of the tile's rows go left
N_LISTS = 13
# These counters have no list.
SLOTS = 13  # stored histograms in use
CHUNK_SPLITS = 14  # from here on, the splits in each chunk of nodes

LABEL_SHIFT = 16  # A draw that carries its label has it above this many bits of its `times`.

NOTE_WORDS = 6  # the size of a `Note`, in int64
OFFER_WORDS = 8  # and that of an `Offer`
SPARE_BUCKETS = 5  # after each feature's in a search: two are used, and five spread them over banks
STEP_TILE = 256  # the most rows to which one warp adds a leaf's step

# These are the types of cells.
FLOAT32_CELLS, FLOAT64_CELLS, KEY_CELLS = 0, 1, 2
