"""Record batches in and out, and columns as arrays."""

import io
import socket
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from volley.common import files
from volley.common.errors import InputError
from volley.envs import specs
from volley.envs.specs import ArraySpec
from volley.rl.data import columns, outputs
from volley.rl.data.inputs import SUFFIXES, open_parts
from volley.rl.data.outputs import Output

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "screen": RANDOM.integers(0, 256, (6, 3, 4), np.uint8),
    "matrix": RANDOM.normal(size=(6, 2, 3)).astype(np.float32),
    "half": RANDOM.normal(size=(6, 2)).astype(np.float16),
    "flags": RANDOM.random((6, 2)) < 0.5,
    "count": np.arange(6, dtype=np.int32),
}
SPECS = specs.spec_of({name: array[0] for name, array in ARRAYS.items()})
SCHEMA = columns.schema_of(SPECS)
BATCH = columns.to_batch(ARRAYS, SCHEMA)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """Files then hold several batches."""
    monkeypatch.setattr(outputs, "BATCH_BYTES", 1)


def write(path, overwrite=False):
    with Output(path, overwrite).writing(SCHEMA) as add:
        add(BATCH.slice(0, 4))
        add(BATCH.slice(4))
    return path


def counts(location):
    parts = open_parts(location)
    return [batch["count"].to_pylist() for part in parts for batch in part.batches(["count"])]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_arrays_come_back_with_their_specs(tmp_path, suffix):
    (part,) = open_parts(write(tmp_path / f"new/a{suffix}"))
    assert {name: columns.infer_spec([part], name) for name in part.schema.names} == SPECS
    for name, spec in SPECS.items():
        read = np.concatenate([columns.to_arrays(b, SPECS, "")[name] for b in part.batches()])
        assert read.dtype == spec.dtype
        np.testing.assert_array_equal(read, ARRAYS[name])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_gets_small_batches_joined(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(outputs, "BATCH_BYTES", 2**20)
    monkeypatch.setattr(outputs, "_MAX_PENDING_BATCHES", 4)
    with Output(tmp_path / f"a{suffix}").writing(SCHEMA) as add:
        for row in range(6):
            add(BATCH.slice(row, 1))
    assert counts(tmp_path) == [[0, 1, 2, 3], [4, 5]]


def test_a_folder_gives_its_files_in_order_but_no_hidden_ones(tmp_path):
    for name in ("b.parquet", "a/c.feather", ".hidden/d.feather"):
        write(tmp_path / name)
    (tmp_path / "notes.txt").write_text("no data")
    assert [part.path.name for part in open_parts(tmp_path)] == ["c.feather", "b.parquet"]


def test_a_socket_gives_each_batch_as_it_arrives():
    first_was_read = threading.Event()

    def serve():
        with listener.accept()[0] as peer, peer.makefile("wb", 0) as file:  # noqa: SIM117
            with pa.ipc.new_stream(file, SCHEMA) as writer:
                writer.write_batch(BATCH.slice(0, 4))
                if first_was_read.wait(60):
                    writer.write_batch(BATCH.slice(4))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        (part,) = open_parts(f"127.0.0.1:{listener.getsockname()[1]}")
        assert part.first_batch().num_rows == 4
        first_was_read.set()
        assert [batch.num_rows for batch in part.batches()] == [4, 2]
    with pytest.raises(InputError, match="only once"):
        next(part.batches())


def test_standard_output_has_an_end_mark_only_if_all_went_well(capfdbinary, monkeypatch):
    def pipe():
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(capfdbinary.readouterr().out))
        )

    write("-")
    pipe()
    assert counts("-") == [[0, 1, 2, 3], [4, 5]]
    with pytest.raises(KeyError), Output("-").writing(SCHEMA) as add:
        add(BATCH)
        raise KeyError
    pipe()
    with pytest.raises(InputError, match="standard input is cut short"):
        counts("-")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("lost_bytes", [8, 500])
def test_a_file_that_is_cut_short_is_refused_on_opening(tmp_path, suffix, lost_bytes):
    path = write(tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    with pytest.raises(InputError, match=f"{path} is cut short"):
        open_parts(path)


def test_a_changed_byte_in_parquet_is_refused(tmp_path):
    path = write(tmp_path / "a.parquet")
    data = bytearray(path.read_bytes())
    data[parquet.read_metadata(path).row_group(0).column(0).total_compressed_size] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        list(open_parts(path)[0].batches())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_output_is_never_overwritten_unasked_or_left_half_done(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(InputError, match="--overwrite"), Output(path).writing(SCHEMA):
        path.write_text("written meanwhile")
    with pytest.raises(InputError, match="--overwrite"):
        Output(path)
    with pytest.raises(KeyError), Output(path, overwrite=True).writing(SCHEMA) as add:
        add(BATCH)
        raise KeyError
    assert [each.read_text() for each in tmp_path.iterdir()] == ["written meanwhile"]
    assert counts(write(path, overwrite=True)) == [[0, 1, 2, 3], [4, 5]]


def test_a_folder_is_replaced_only_when_the_new_one_is_whole(tmp_path):
    path = tmp_path / "out"
    kind = files.FolderKind("an output", lambda _: True, lambda _, inner: inner.name == "old")
    with files.creating_folder(path, overwrite=False) as folder:
        (folder / "old").touch()
    with pytest.raises(KeyError), files.creating_folder(path, True, kind):
        raise KeyError
    assert sorted(tmp_path.rglob("*")) == [path, path / "old"]
    with files.creating_folder(path, True, kind) as folder:
        (folder / "new").touch()
    assert sorted(tmp_path.rglob("*")) == [path, path / "new"]


PIXELS = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(PIXELS.tolist()),
        pa.array(PIXELS.reshape(2, 6).tolist(), pa.large_list(pa.int16())),
        pa.array([bytes(1), *(row.tobytes() for row in PIXELS)]).slice(1),
        columns.to_column(np.concatenate([PIXELS + 1, PIXELS])).slice(2),
        pa.FixedShapeTensorArray.from_numpy_ndarray(PIXELS),
    ],
)
def test_harmless_differences_give_the_same_array(column):
    batch, wanted = pa.record_batch({"x": column}), {"x": ArraySpec((2, 3), "u1")}
    columns.check_schema(batch.schema, wanted, "")
    array = columns.to_arrays(batch, wanted, "")["x"]
    assert array.dtype == np.uint8
    np.testing.assert_array_equal(array, PIXELS)


@pytest.mark.parametrize(
    ("rows", "spec", "cause"),
    [
        ([1, 300], ArraySpec((), "u1"), "the value 300"),
        ([1, 2], ArraySpec((), bool), "the value 2"),
        ([1e300], ArraySpec((), "f4"), "the value 1e\\+300"),
        ([0.5], ArraySpec((), "i4"), "double"),
        (["1"], ArraySpec((), "i4"), "string"),
        ([[1, None]], ArraySpec((2,), "i4"), "a null"),
        ([[1, 2], [3]], ArraySpec((2,), "i4"), "rows of 1 to 2 values"),
        (PIXELS.tolist(), ArraySpec((3, 2), "u1"), r"rows of shape \[2, 3\]"),
        ([b"abcd"], ArraySpec((4,), "f4"), "bytes"),
    ],
)
def test_a_misfit_is_refused_with_file_column_and_cause(rows, spec, cause):
    with pytest.raises(InputError, match=f"a.parquet, column 'x': expected .*, got {cause}"):
        columns.to_arrays(pa.record_batch({"x": rows}), {"x": spec}, "a.parquet")


@pytest.mark.parametrize(
    "field",
    [
        pa.field("x", pa.list_(pa.uint8(), 5)),
        columns.field_of("x", ArraySpec((3, 2), "u1")),
        pa.field("x", pa.fixed_shape_tensor(pa.uint8(), (2, 3), permutation=(1, 0))),
        pa.field("x", pa.list_(pa.binary(3))),
        pa.field("x", pa.map_(pa.uint8(), pa.uint8())),
        pa.field("x", pa.date32()),
    ],
)
def test_a_type_that_cannot_fit_is_refused_before_any_row(field):
    with pytest.raises(InputError, match=r"column 'x': expected uint8\[2, 3\], got"):
        columns.check_schema(pa.schema([field]), {"x": ArraySpec((2, 3), "u1")}, "")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_columns_that_are_not_read_may_share_a_name(tmp_path, suffix):
    batch = pa.record_batch([[1], [2], [3]], names=["count", "note", "note"])
    with Output(tmp_path / f"a{suffix}").writing(batch.schema) as add:
        add(batch)
    assert counts(tmp_path) == [[1]]
