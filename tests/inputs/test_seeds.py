from pathlib import Path

import numpy as np
import pytest

from fuzzer import InputError
from fuzzer.inputs import InputSpec
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, load_seeds

IMAGE, LABEL = InputSpec("image", "float32", (3, 2, 1)), InputSpec("label", "int32", ())
CLEAN = np.arange(24, dtype="f").reshape(4, 3, 2, 1)


def fit(source, *specs):
    return load_seeds(source, None, Expectations(specs or [IMAGE]), Scaling()).rows


@pytest.mark.parametrize(
    "saved",
    [
        {"image": CLEAN},
        {"IMAGE": CLEAN, "other": CLEAN + 1},
        {"x": CLEAN, "y": np.arange(4)},
        {"X": CLEAN, "Y": np.arange(4)},
        {"arr_0": CLEAN},
        {"x": CLEAN.astype(">f8")},
        {"x": np.asfortranarray(CLEAN)},
        {"x": CLEAN[..., 0]},
        {"x": CLEAN.astype("int64")},
    ],
)
def test_seeds_as_people_save_them_read_like_clean_ones(saved):
    np.savez_compressed("seeds.npz", **saved)
    Path("seeds.npz").rename("SEEDS.NPZ")
    rows = fit("SEEDS.NPZ")["image"]
    assert rows.dtype == "float32" and rows.flags.c_contiguous and (rows == CLEAN).all()


def test_one_seed_needs_no_batch_axis():
    assert fit(CLEAN[1])["image"].shape == (1, 3, 2, 1)


def test_x_and_y_fill_an_image_and_its_label():
    assert fit({"x": CLEAN, "y": [1.0, 2, 3, 4]}, IMAGE, LABEL)["label"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (CLEAN[:0], "empty"),
        (CLEAN.transpose(0, 2, 1, 3), r"shape \[4, 2, 3, 1\].*\[3, 2, 1\]"),
        (np.where(CLEAN == 13, np.nan, CLEAN), "nan in seed 2 is not finite"),
        (CLEAN.astype(float) * 1e300, "does not fit"),
        (CLEAN.astype("uint8"), "8-bit.*--scale"),
        (CLEAN.astype(str), "dtype"),
        (CLEAN.astype(complex), "dtype"),
        ({"a": CLEAN, "b": CLEAN}, "no array for the model's input 'image'"),
        ("missing.npy", "no such"),
    ],
)
def test_bad_seeds_are_refused_by_their_cause(source, message):
    with pytest.raises(InputError, match=message):
        fit(source)


@pytest.mark.parametrize(
    ("labels", "message"), [([1, 2], "row counts"), ([1.5] * 4, "does not fit")]
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        fit({"image": CLEAN, "label": labels}, IMAGE, LABEL)


def test_pickled_seeds_are_not_loaded():
    np.save("seeds.npy", np.array([{"a": 1}]))
    with pytest.raises(InputError, match="Python objects"):
        fit("seeds.npy")
