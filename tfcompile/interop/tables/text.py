"""Delimited text as a grid. chardet names its encoding, CleverCSV its separator, and pandas parses it."""

import csv
import functools
import io
import re

import chardet
import numpy as np
import pyarrow as pa
from clevercsv import Detector

from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.grid import NO_SEPARATOR, Sheet, fits, of_columns, trimmed

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_LINES, _BYTES = 100, 2**16  # from which the separator is told


def from_text(content: bytes, of_queries: bool) -> Sheet:
    lines = re.split("[\r\n]+", _utf8(content[:_BYTES]).decode().rstrip("\x1a"))
    lines = [line for line in lines[: -1 if len(content) > _BYTES and len(lines) > 1 else None] if line.strip()][
        :_LINES
    ]
    separator, quote = _dialect(lines)
    widths = [len(line.split()) if separator == " " else line.count(separator) + 1 for line in lines]
    fits(content.count(b"\n") - 1, min(widths[len(widths) // 2 :], default=1), of_queries)  # before any slow work

    content = _utf8(content).rstrip(b"\x1a")
    content = (
        content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    )  # Windows may double the \r
    if separator == " ":  # NumPy starts its header with a lone #
        content = re.sub(rb"(?m)^# ", b"", content)
    rows, width = _size(content, separator)
    fits(rows, width, of_queries)
    cells = _parsed(content, separator, quote, width)
    late = lines[len(lines) // 2 :]
    return Sheet(
        cells,
        separator,
        quotes_first=all(line.lstrip().startswith(quote) for line in late),
        written=functools.partial(_written, content if of_queries else b"", separator),
    )


def _utf8(content: bytes) -> bytes:
    if not content.isascii():
        encoding = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)["encoding"]
        content = content.decode(encoding, "replace").encode() if encoding else b"\0"
    if b"\0" in content:
        raise InputError("is no text in UTF-8, UTF-16 or Windows-1252", "save it as CSV, Parquet, .xlsx, .npy or .npz")
    return content


def _dialect(lines: list[str]) -> tuple[str, str]:
    """The separator and the quote. A space stands for any run of blanks."""
    late = lines[2 * len(lines) // 3 :]  # no title is among them
    found = Detector().detect("\n".join([*late, ""]), delimiters=[*"\t;|,", ""], method="consistency") if late else None
    quote = "'" if found and found.quotechar == "'" and not any('"' in line for line in lines) else '"'
    return _with_numbers_whole(lines, late, (found and found.delimiter) or NO_SEPARATOR, quote), quote


def _with_numbers_whole(lines: list[str], late: list[str], sniffed: str, quote: str) -> str:
    """The sniffer knows no runs of blanks, nor that commas and spaces also stand inside numbers."""

    def cells(line: str, separator: str) -> list[str]:
        line = line.replace("\t", " ").strip() if separator == " " else line
        row = next(csv.reader([line[:_BYTES]], delimiter=separator, quotechar=quote, skipinitialspace=True))
        return [cell.strip() for cell in row]

    def digits(separator: str) -> int:
        found = (cell for line in late for cell in cells(line, separator) if numbers.marks(cell))
        return sum(sum(map(str.isdigit, cell)) for cell in found)

    words = [cells(line, " ") for line in late]
    whole = all(numbers.marks(word) for row in words for word in row if sniffed in word)
    spaced = whole and 2 * sum(len(row) > 1 for row in words) >= len(late) > 0
    best = " " if spaced and digits(" ") + (sniffed == NO_SEPARATOR) > digits(sniffed) else sniffed
    # Under a single name, 1,5 is one number.
    names = [row for line in lines if not all(map(numbers.marks, row := cells(line, best)))]
    alone = best in ", " and names and len(names[-1]) == 1 and digits(NO_SEPARATOR) == digits(best)
    return NO_SEPARATOR if alone else best


def _size(content: bytes, separator: str) -> tuple[int, int]:
    """The lines, and the most cells that one of them can have."""
    codes = np.frombuffer(content, np.uint8)
    if separator == " ":
        blank = codes <= ord(" ")
        marks = np.flatnonzero(blank[:-1] & ~blank[1:])
    else:
        marks = np.flatnonzero(codes == ord(separator))
    ends = np.searchsorted(marks, np.flatnonzero(codes == ord("\n")))
    return len(ends), 1 + int(np.diff(ends, prepend=0, append=len(marks)).max())


def _parsed(content: bytes, separator: str, quote: str, width: int) -> pa.Table:
    import pandas  # it is slow to load, and a table past a limit is refused without it

    frame = pandas.read_csv(
        io.BytesIO(separator.join([2 * quote] * width).encode() + b"\n" + content),  # its first row sets the width
        sep=r"\s+" if separator == " " else separator,
        quotechar=quote,
        header=None,
        dtype=pandas.ArrowDtype(pa.string()),
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    columns = [trimmed(pa.chunked_array(pa.array(frame.pop(place))))[1:] for place in range(width)]
    return of_columns(columns)


def _written(content: bytes, separator: str, wanted: Array) -> Array:
    """Whether each of these empty rows has a separator or a quote, unlike a blank line."""
    rows = csv.reader(io.StringIO(content.decode(), newline="\n"), delimiter=separator.replace(" ", ","))
    blank = [place for place, row in enumerate(rows, 1) if len(row) < 2 and row != [""] and '"' not in "".join(row)]
    return np.isin(wanted, blank, invert=True)
