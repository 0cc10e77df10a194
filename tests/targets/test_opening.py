from pathlib import Path

import pytest

import fuzzer


def test_a_hugging_face_folder_is_refused_with_the_way_to_run_it():
    Path("saved").mkdir()
    for name in ("config.json", "model.safetensors"):
        Path("saved", name).touch()
    with pytest.raises(fuzzer.InputError, match=r"from_pretrained .* FILE\.py:NAME"):
        fuzzer.inspect("saved")
