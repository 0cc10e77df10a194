from pathlib import Path

import pytest
from PIL import Image

from fuzzer import InputError
from fuzzer.inputs import InputSpec
from fuzzer.inputs.domain import Limits, build_domain
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Expectations, load_seeds


@pytest.fixture(autouse=True)
def folder(in_scratch_folder):
    for name, size, colour in [("cat/a.PNG", (40, 30), "red"), ("dog/b.bmp", (9, 9), "blue")]:
        Path("pets", name).parent.mkdir(parents=True)
        Image.new("RGB", size, colour).save(Path("pets", name))
    Path("pets/cat/._a.png").write_text("left by a file manager")
    Path("pets/notes.txt").touch()


def read(shape, dtype="float32", **scaling):
    return load_seeds(
        "pets", None, Expectations([InputSpec("x", dtype, shape)]), Scaling(**scaling)
    )


def test_pictures_are_resized_and_laid_out_for_the_model():
    last, first = read((12, 10, 3), scale=1 / 255), read((3, 12, 10), scale=1 / 255)
    assert last.labels.tolist() == ["cat", "dog"]
    assert (
        last.rows["x"][:, 5, 5].tolist()
        == first.rows["x"][:, :, 5, 5].tolist()
        == [[1, 0, 0], [0, 0, 1]]
    )
    assert read((9, 9), "uint8").rows["x"][:, 0, 0].tolist() == [76, 29]
    assert read((None, None, 3), scale=1).rows["x"].shape == (2, 30, 40, 3)


def test_pictures_may_be_black_or_white_whatever_the_seeds_show():
    space = build_domain(read((9, 9), scale=1 / 255), Limits()).inputs[0]
    assert (space.low, space.high) == (0, 1)


def test_mean_and_std_go_by_channel():
    rows = read((3, 8, 8), scale=1 / 255, mean=[0.5, 0.25, 0], std=[1, 0.5, 2]).rows["x"]
    assert rows[0, :, 0, 0].tolist() == [0.5, -0.5, 0]


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({}, "How was it scaled"),
        ({"scale": 255}, "1/255"),
        ({"std": 0}, "not 0"),
        ({"mean": [1, 2]}, "per channel"),
    ],
)
def test_a_scaling_is_never_guessed(scaling, message):
    with pytest.raises(InputError, match=message):
        read((8, 8, 3), **scaling)


def test_a_broken_picture_is_named():
    Path("pets/dog/c.jpg").write_text("no picture")
    with pytest.raises(InputError, match=r"c\.jpg is not a readable"):
        read((8, 8, 3), scale=1)
