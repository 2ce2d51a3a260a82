"""Opens a file of any kind that holds a table. The content tells the kind, so the name does not matter."""

import gzip
import io
import zipfile
from pathlib import Path

from tfcompile.errors import InputError, memory_for
from tfcompile.format import limits
from tfcompile.interop.tables.arrays import from_array, from_arrays, read_array
from tfcompile.interop.tables.grid import Sheet
from tfcompile.interop.tables.parquet import from_parquet
from tfcompile.interop.tables.text import from_text


def read_sheet(path: Path, of_queries: bool = False) -> Sheet:
    with memory_for(f"read {path}"):
        try:
            with open(path, "rb") as file:
                size = path.stat().st_size
                content = file.read(
                    0 if size > limits.TABLE_BYTES else size or limits.TABLE_BYTES + 1
                )  # a pipe has none
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        try:
            limits.within(limits.TABLE_BYTES, max(size, len(content)), "has", "bytes")
            return _by_kind(_unpacked(content) if content.startswith(b"\x1f\x8b") else content, path, of_queries)
        except InputError as error:
            raise InputError(f"{path} {error.cause}", error.hint) from None
        except Exception as error:  # the libraries signal a damaged file in many ways
            raise InputError(f"cannot read {path} as a table: {str(error).strip()[:200]}") from None


def _unpacked(content: bytes) -> bytes:
    """The last four bytes declare the size, unless the file has several parts or is cut short."""
    declared = int.from_bytes(content[-4:], "little")
    if declared <= 1032 * len(content):  # no file shrinks by more
        limits.within(limits.TABLE_BYTES, declared, "has", "bytes once unpacked")
    with gzip.open(io.BytesIO(content)) as file:
        unpacked = io.BytesIO()
        while unpacked.write(file.read(2**24)):
            limits.within(limits.TABLE_BYTES, unpacked.tell(), "has at least", "bytes once unpacked")
    return unpacked.getvalue()


def _by_kind(content: bytes, path: Path, of_queries: bool) -> Sheet:
    if content.startswith(b"PAR1") and b"\0" in content:
        return from_parquet(content, of_queries)
    if content.startswith(b"\x93NUMPY"):
        return from_array(read_array(content))
    if not content.startswith(b"PK\x03\x04"):
        return from_text(content, of_queries)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.within(
            limits.TABLE_BYTES, sum(part.file_size for part in archive.infolist()), "has", "bytes once unpacked"
        )
        if all(name.endswith(".npy") for name in archive.namelist()):
            return from_arrays({name[:-4]: read_array(archive.read(name)) for name in archive.namelist()}, of_queries)
    from tfcompile.interop.tables.workbooks import from_workbook  # openpyxl is slow to load

    return from_workbook(content, path)
