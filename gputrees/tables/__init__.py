"""Reading the tables, targets and weights that users hand to estimators."""

from gputrees.tables.blocks import InputTable
from gputrees.tables.containers import is_sparse
from gputrees.tables.reading import read_table, read_training_table, shape_of
from gputrees.tables.schema import Schema
from gputrees.tables.targets import (
    read_label_columns,
    read_labels,
    read_offsets,
    read_values,
    read_weights,
)

__all__ = [
    "InputTable",
    "Schema",
    "is_sparse",
    "read_label_columns",
    "read_labels",
    "read_offsets",
    "read_table",
    "read_training_table",
    "read_values",
    "read_weights",
    "shape_of",
]
