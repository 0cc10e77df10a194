from pathlib import Path

from fuzzer.api.stored import PathLike, open_store
from fuzzer.errors import InputError, as_input_error
from fuzzer.report.npz import write_npz


def export(directory: PathLike, *, npz: PathLike) -> int:
    """Write the findings' exact inputs to an .npz file, and return how many there are."""
    path = Path(npz)
    if path.exists() and path.suffix.lower() != ".npz":
        raise InputError(f"{path} exists and is not an .npz file. Choose another name.")
    unwritable = as_input_error(f"{path} cannot be written", "Choose another path.", OSError)
    with open_store(directory) as store, unwritable:
        return write_npz(store, path)
