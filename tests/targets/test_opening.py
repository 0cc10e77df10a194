from pathlib import Path

import pytest

import fuzzer


def test_a_hugging_face_folder_with_no_processor_asks_for_one():
    Path("saved").mkdir()
    for name in ("config.json", "model.safetensors"):
        Path("saved", name).touch()
    with pytest.raises(fuzzer.InputError, match=r"holds no tokenizer or processor.* --processor"):
        fuzzer.inspect("saved")
