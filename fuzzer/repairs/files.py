"""The files that a repair reads and writes. Each that it writes says so, to be replaced later."""

import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.reporting.drafts import drafted, require_replaceable

MARK = "Written by `fuzz repair`."
_LARGEST_ONNX = 2**31 - 2**24  # A protocol buffer holds 2 GiB, and a repair adds a little.


def require_writable(out: Path, models: Sequence[Path]) -> None:
    """Check that `out` can be written and that nothing is lost by it, before any work is done."""
    if out.exists() and any(each.exists() and out.samefile(each) for each in models):
        raise InputError(f"{out} is one of the campaign's own models. Give another --out.")
    problem = "`fuzz repair` did not write it. Give another --out, or remove it."
    require_replaceable(out, _is_repair, problem)
    with drafted(out, "Give another --out."):
        return


def _is_repair(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(MARK.encode()) >= 0


def load_onnx(path: Path) -> Any:
    """Read a model with all its weights, and give each node the name that findings use."""
    from fuzzer.targets.onnx.files import external_files, load_model, load_weights

    model = load_model(path)
    files = [path, *(path.parent / name for name in external_files(model, path))]
    if sum(each.stat().st_size for each in files) > _LARGEST_ONNX:
        raise InputError(f"{path} is over 2 GB, which is more than `fuzz repair` can write.")
    load_weights(model, path)
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    return model


def save_onnx(model: Any, path: Path) -> None:
    if MARK not in model.doc_string:
        model.doc_string = f"{model.doc_string}\n{MARK}".lstrip()
    path.write_bytes(model.SerializeToString())
