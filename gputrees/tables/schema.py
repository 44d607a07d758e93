"""What a model remembers of its training table's columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from gputrees.core.table import MAX_COLUMNS
from gputrees.tables.encoding import EMPTY, FLOAT, Encoding


@dataclass(frozen=True)
class Schema:
    """The columns of a training table.

    `tags` stand in for `names` where a frame's labels are not all strings: each is a label's repr.
    `encodings` lists, in order, only the columns that are not plain floats.
    `finer_than_float32` lists those whose training values were seen to merge in float32.
    `with_missing` lists those that had missing cells, and is None where that is not known.
    """

    n_columns: int
    names: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    encodings: tuple[tuple[int, Encoding], ...] = ()
    finer_than_float32: tuple[int, ...] = field(default=(), compare=False)
    with_missing: tuple[int, ...] | None = field(default=None, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, tuple(getattr(self, part.name) for part in fields(self))

    @cached_property
    def _by_column(self) -> dict[int, Encoding]:
        return dict(self.encodings)

    @cached_property
    def all_encodings(self) -> tuple[Encoding, ...]:
        return tuple(map(self.encoding, range(self.n_columns)))

    @cached_property
    def encoded_columns(self) -> tuple[int, ...]:
        """The category and integer columns: those whose cells are not their own numbers."""
        return tuple(column for column, encoding in self.encodings if encoding != EMPTY)

    @cached_property
    def n_levels(self) -> np.ndarray:
        """How many levels each category column has, and -1 for any other column."""
        counts = np.full(self.n_columns, -1, np.int64)
        for column, encoding in self.encodings:
            if encoding.levels is not None:
                counts[column] = len(encoding.levels)
        counts.flags.writeable = False
        return counts

    @cached_property
    def is_integer(self) -> np.ndarray:
        """Whether each column's cells are int64 keys."""
        flags = np.zeros(self.n_columns, bool)
        for column, encoding in self.encodings:
            flags[column] = encoding.step is not None
        flags.flags.writeable = False
        return flags

    @cached_property
    def has_integers(self) -> bool:
        return any(encoding.step is not None for _, encoding in self.encodings)

    @cached_property
    def empty_columns(self) -> np.ndarray:
        return np.array([column for column, each in self.encodings if each == EMPTY], np.int64)

    @cached_property
    def _listed_columns(self) -> np.ndarray:
        return np.array([column for column, _ in self.encodings], np.int64)

    def select(self, columns: np.ndarray) -> "Schema":
        """Return the schema of these columns, which ascend."""
        names, tags = (
            labels and tuple(map(labels.__getitem__, columns.tolist()))
            for labels in (self.names, self.tags)
        )
        listed = _positions_among(columns, self._listed_columns)
        encodings = tuple((at, self._by_column[int(columns[at])]) for at in listed)
        finer = _positions_among(columns, np.array(self.finer_than_float32, np.int64))
        return Schema(len(columns), names, tags, encodings, tuple(finer))

    def also_missing(self, columns: Iterable[int] | None) -> "Schema":
        """The schema after more training, on rows in which these columns had missing cells."""
        if self.with_missing is None or columns is None:
            return replace(self, with_missing=None)
        return replace(self, with_missing=tuple(sorted({*self.with_missing, *columns})))

    def encoding(self, column: int) -> Encoding:
        return self._by_column.get(column, FLOAT)

    def label(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]

    def title(self, column: int) -> str:
        """Return the column as the subject of an error message."""
        if self.names is not None:
            return f"Column {self.names[column]!r}"
        return f"Column {column if self.tags is None else self.tags[column]}"

    def levels(self, column: int) -> tuple[Any, ...]:
        """List a category column's values in the order of their codes. Any other has none."""
        return self.encoding(column).level_values()

    def show(self, column: int, key: int) -> str:
        """Write a threshold in the column's terms. One that splits off missing rows is "inf"."""
        return self.encoding(column).show(int(key))

    def all_tags(self) -> tuple[str, ...] | None:
        """Return the repr of each label, named or not."""
        return self.tags if self.names is None else tuple(map(repr, self.names))

    @classmethod
    def join(cls, schemas: Iterable["Schema"]) -> "Schema":
        """Return the schema of a table, from those of its consecutive groups of columns."""
        groups = list(schemas)
        encodings: list[tuple[int, Encoding]] = []
        finer: list[int] = []
        missing: list[int] = []
        n_columns = 0
        for group in groups:
            encodings += [(n_columns + column, encoding) for column, encoding in group.encodings]
            finer += [n_columns + column for column in group.finer_than_float32]
            missing += [n_columns + column for column in group.with_missing or ()]
            n_columns += group.n_columns
        names = _chain([group.names for group in groups])
        tags = None if names else _chain([group.all_tags() for group in groups])
        known = None if any(group.with_missing is None for group in groups) else tuple(missing)
        joined = cls(n_columns, names, tags, tuple(encodings), tuple(finer), known)
        joined._check()
        return joined

    def to_json(self) -> dict[str, Any]:
        return {
            "n_columns": self.n_columns,
            "names": None if self.names is None else list(self.names),
            "tags": None if self.tags is None else list(self.tags),
            "encodings": [[column, encoding.to_json()] for column, encoding in self.encodings],
            "finer_than_float32": list(self.finer_than_float32),
            "with_missing": None if self.with_missing is None else list(self.with_missing),
        }

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        """Read what `to_json` wrote. Anything else is a ValueError."""
        if isinstance(data, dict):
            data = {"with_missing": None, **data}
        match data:
            case {
                "n_columns": n_columns,
                "names": None | list() as names,
                "tags": None | list() as tags,
                "encodings": list(pairs),
                "finer_than_float32": list(finer),
                "with_missing": None | list() as missing,
                **rest,
            } if not rest and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
                schema = cls(
                    n_columns,
                    None if names is None else tuple(names),
                    None if tags is None else tuple(tags),
                    tuple((column, Encoding.from_json(encoding)) for column, encoding in pairs),
                    tuple(finer),
                    None if missing is None else tuple(missing),
                )
                schema._check()
                return schema
        raise ValueError(f"This is not a schema: {data!r:.200}")

    def _check(self) -> None:
        if type(self.n_columns) is not int or not 0 < self.n_columns <= MAX_COLUMNS:
            raise ValueError(f"A schema has 1 to {MAX_COLUMNS:,} columns, not {self.n_columns!r}.")
        if self.names is not None and self.tags is not None:
            raise ValueError("A schema has names or tags, but not both.")
        for labels in (self.names, self.tags):
            if labels is not None and not (
                all(type(label) is str for label in labels)
                and len(labels) == len(set(labels)) == self.n_columns
            ):
                raise ValueError("A schema needs one distinct string to name each column.")
        encoded = [column for column, _ in self.encodings]
        for columns in (encoded, self.finer_than_float32, self.with_missing or ()):
            previous = -1
            for column in columns:
                if type(column) is not int or not previous < column < self.n_columns:
                    raise ValueError(f"The schema lists column {column!r} out of order or range.")
                previous = column


def _positions_among(columns: np.ndarray, wanted: np.ndarray) -> list[int]:
    """Return where the wanted columns stand among `columns`, if they do. Both ascend."""
    positions = np.searchsorted(columns, wanted)
    return positions[np.searchsorted(columns, wanted, side="right") > positions].tolist()


def _chain(groups: list[tuple[str, ...] | None]) -> tuple[str, ...] | None:
    if None in groups:
        return None
    return tuple(label for group in groups for label in group or ())
