"""A folder as a zip file, and the limit on what one may unpack to."""

import shutil
import zipfile
import zlib
from pathlib import Path

from fuzzer.errors import InputError, as_input_error

_ALWAYS_UNPACKED, _MOST_GROWTH = 200_000_000, 100
_BLOCK = 4096  # What even an empty file takes on a disk.
_SAMPLE = 1 << 16


def pack(folder: Path, path: Path, *, compress: bool = True) -> Path:
    """Zip a folder, as a file that `unpack` accepts."""
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            method = zipfile.ZIP_DEFLATED if compress and _shrinks(file) else zipfile.ZIP_STORED
            archive.write(file, file.relative_to(folder), method)
        size = _unpacked_size(archive)
    return pack(folder, path, compress=False) if compress and size > _limit(path) else path


def unpack(path: Path, folder: Path) -> None:
    problem = f"{path} cannot be unpacked"
    with as_input_error(problem, "Copy it again."), zipfile.ZipFile(path) as archive:
        # Only these two are read in pieces, and so are held to the size that they declare.
        methods = {each.compress_type for each in archive.infolist()}
        if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise InputError(f"{problem}: it is not compressed as a bundle is. Unzip it yourself.")
        if (size := _unpacked_size(archive)) > _limit(path):
            raise InputError(
                f"{path} would unpack to {size / 1e6:,.0f} MB, over the limit of "
                f"{_limit(path) / 1e6:,.0f} MB for a bundle of its size. "
                "If you trust it, unzip it yourself and name the folder."
            )
        if size > shutil.disk_usage(folder).free:
            raise InputError(
                f"{problem}: it needs {size / 1e6:,.0f} MB for temporary files. "
                "Make room, or set TMPDIR to a folder on another disk."
            )
        archive.extractall(folder)


def _unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(
        each.file_size + _BLOCK * len(Path(each.filename).parts) for each in archive.filelist
    )


def _limit(path: Path) -> int:
    return _ALWAYS_UNPACKED + _MOST_GROWTH * path.stat().st_size


def _shrinks(file: Path) -> bool:
    """Whether a file compresses. Weights hardly do, and would take most of an export's time."""
    with file.open("rb") as content:
        content.seek(max(file.stat().st_size - _SAMPLE, 0) // 2)
        sample = content.read(_SAMPLE)
    return len(zlib.compress(sample, 1)) < 0.75 * len(sample)
