import numpy as np
import pandas as pd
import pytest

from mi_lightning.corpora.readers.embeddings import read_embedding
from mi_lightning.errors import InputError

ROWS = pd.DataFrame(
    {"id": ["01", "1", "x"], "path": ["/data/p/a.wav", "/data/q/b.wav", "/data/q/c.wav"]},
    index=[7, 3, 5],
)
# In another order than the rows, with one vector too many and one too few.
IDS = ["1", "other", "01"]
VECTORS = np.array([[1, 2], [3, 4], [5, 6]], dtype="float32")
EXPECTED = pd.DataFrame([[5, 6], [1, 2], [np.nan] * 2], ROWS.index, ["0", "1"])


def save_vectors(directory, file_format, ids=IDS, vectors=VECTORS):
    path = directory / f"vectors.{file_format.split()[0]}"
    match file_format:
        case "npz":
            np.savez(path, ids=ids, vectors=vectors)
        case "npz by id":
            np.savez(path, **dict(zip(ids, vectors[:, None], strict=True)))
        case "npy":
            np.save(path, vectors)
            (directory / "vectors.ids.txt").write_text("\ufeff" + "\r\n".join(ids) + "\r\n\r\n")
        case "directory":
            path.mkdir()
            for name, vector in zip(ids, vectors, strict=True):
                np.save(path / f"{name}.npy", vector)
        case "parquet wide":
            pd.DataFrame(vectors, columns=["a", "b"]).assign(ID=ids, take=1).to_parquet(path)
        case "parquet list":
            pd.DataFrame({"v": list(vectors)}, pd.Index(ids, name="id")).to_parquet(path)
    return path


@pytest.mark.parametrize(
    "file_format", ["npz", "npz by id", "npy", "directory", "parquet wide", "parquet list"]
)
def test_every_format_is_joined_by_id(tmp_path, file_format):
    pd.testing.assert_frame_equal(
        read_embedding(save_vectors(tmp_path, file_format), ROWS), EXPECTED
    )


@pytest.mark.parametrize(
    "ids",
    [
        ["b", "z", "a"],
        ["b.wav", "z", "a.wav"],
        ["q\\b.wav", "p/c.wav", "./p/a.wav"],
        ["/data/q/b.wav", "/elsewhere/q/c.wav", "/data/p/a.wav"],
    ],
)
def test_path_suffixes_serve_as_ids(tmp_path, ids):
    pd.testing.assert_frame_equal(
        read_embedding(save_vectors(tmp_path, "npz", ids), ROWS), EXPECTED
    )


def test_ambiguous_stem_is_rejected(tmp_path):
    rows = ROWS.assign(path=["/p/a.wav", "/q/a.wav", "/q/c.wav"])
    with pytest.raises(InputError, match=r"'a' in .* matches several rows"):
        read_embedding(save_vectors(tmp_path, "npz", ["a", "b", "c"]), rows)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"vectors": VECTORS}, "never joined by position"),
        ({"ids": IDS[:2], "vectors": VECTORS}, "3 vectors and 2 ids"),
        ({"ids": ["1", "1", "x"], "vectors": VECTORS}, "'1' twice"),
        ({"ids": ["p", "q", "r"], "vectors": VECTORS}, "No id"),
        ({"ids": IDS, "vectors": np.ones((3, 4, 2))}, "level=frame"),
        ({"ids": IDS, "vectors": VECTORS.astype(str)}, "numbers"),
        ({"ids": np.array(IDS, dtype=object), "vectors": VECTORS}, "never unpickled"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_embedding(tmp_path / "v.npz", ROWS)


def test_array_without_ids_is_rejected(tmp_path):
    np.save(tmp_path / "v.npy", VECTORS)
    with pytest.raises(InputError, match=r"v\.ids\.txt"):
        read_embedding(tmp_path / "v.npy", ROWS)


@pytest.mark.parametrize("file_format", ["npz", "npy", "parquet wide"])
def test_truncated_file_is_rejected(tmp_path, file_format):
    path = save_vectors(tmp_path, file_format)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_embedding(path, ROWS)
