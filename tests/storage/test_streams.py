"""`save` and `load` on file objects."""

import gzip
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gputrees

X = np.arange(40.0).reshape(20, 2)


@pytest.fixture(scope="module")
def model():
    return gputrees.RandomForestRegressor(2, random_state=0).fit(X, X[:, 0] % 3)


@pytest.fixture(scope="module")
def data(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("streams") / "model"
    model.save(path)
    return path.read_bytes()


class Trickle(io.RawIOBase):
    """A stream that cannot seek, and moves a few bytes at a time."""

    def __init__(self, most, data=b""):
        self.most, self.held = most, io.BytesIO(data)

    def readinto(self, buffer):
        return self.held.readinto(memoryview(buffer)[: self.most])

    def write(self, piece):
        return self.held.write(piece[: self.most])


@settings(max_examples=20)
@given(st.integers(1, 5000))
def test_a_stream_that_cannot_seek_carries_the_same_bytes_as_a_path(model, data, most):
    model.save(written := Trickle(most))
    assert written.held.getvalue() == data
    assert gputrees.load(Trickle(most, data)).predict(X).tolist() == model.predict(X).tolist()


def test_a_file_is_used_from_where_it_stands_and_left_open(model):
    file = io.BytesIO()
    file.write(b"before")
    model.save(file)
    file.seek(len(b"before"))
    assert gputrees.load(file).predict(X).tolist() == model.predict(X).tolist()
    with pytest.raises(ValueError, match=r"Cannot load this BytesIO\. .* already read"):
        gputrees.load(file)


def test_a_model_goes_through_compressors(model, tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "models.zip", "w") as archive,
        archive.open("forest.gz", "w") as member,
        gzip.open(member, "wb") as file,
    ):
        model.save(file)
    with (
        zipfile.ZipFile(tmp_path / "models.zip") as archive,
        gzip.open(archive.open("forest.gz")) as file,
    ):
        loaded = gputrees.load(file)
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("size", [5, 50, -1])
def test_a_stream_that_ends_early_is_refused(data, size):
    with pytest.raises(ValueError, match=r"truncated|not a gputrees model"):
        gputrees.load(Trickle(7, data[:size]))


def test_a_foreign_stream_is_refused_unread():
    stream = Trickle(1000, b"PK" * 5000)
    with pytest.raises(ValueError, match="not a gputrees model"):
        gputrees.load(stream)
    assert stream.held.tell() == 9


@pytest.mark.parametrize(
    "place", [io.StringIO(), b"model", 3, None], ids=lambda x: type(x).__name__
)
def test_what_is_neither_a_path_nor_a_binary_file_is_refused(model, place):
    for call in (model.save, gputrees.load):
        with pytest.raises(TypeError, match="Give a path, or a binary file object"):
            call(place)
