"""Delimited text as a grid. chardet names its encoding, CleverCSV its separator, and pandas or Arrow parses it."""

import csv
import functools
import io
import re

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv
from clevercsv import Detector

from tfcompile.errors import InputError
from tfcompile.format.weights import Array
from tfcompile.interop.tables import numbers
from tfcompile.interop.tables.grid import NO_SEPARATOR, Sheet, fits, of_columns, trimmed

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_LINES, _BYTES = 100, 2**16  # from which the separator is told
_PART = 2**18


def from_text(content: bytes, of_queries: bool) -> Sheet:
    lines = re.split("[\r\n]+", _utf8(content[:_BYTES]).decode().rstrip("\x1a"))
    whole = lines[:-1] if len(content) > _BYTES and len(lines) > 1 else lines
    lines = [line for line in whole if line.strip()][:_LINES]
    separator, quote = _dialect(lines)
    widths = [len(line.split()) if separator == " " else line.count(separator) + 1 for line in lines]
    parts = np.array_split(np.frombuffer(content, np.uint8), len(content) // _PART + 1)
    ends = sum(int(np.count_nonzero(part == ord("\n"))) for part in parts)
    fits(ends - _LINES, min(widths[len(widths) // 2 :], default=1), of_queries)  # before any slow work

    content = _utf8(content).rstrip(b"\x1a")
    if b"\r" in content:  # on Windows, a CSV writer may double it
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if separator == " ":  # NumPy starts its header with a lone #
        content = re.sub(rb"(?m)^# ", b"", content)
    counts = _cells_by_line(content, separator)
    fits(len(counts), width := max(int(counts.max()), 1), of_queries)
    is_plain = separator not in (" ", NO_SEPARATOR) and counts.min() == width > 1 and _quotes_only_names(content, quote)
    cells = (_parsed_plain if is_plain else _parsed)(content, separator, quote, width)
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


def _cells_by_line(content: bytes, separator: str) -> Array:
    """The most that each can have, since a separator may be quoted. Parts that fit the cache are far quicker."""
    codes, totals, total = np.frombuffer(content, np.uint8), [np.zeros(1, int)], 0
    for start in range(0, len(codes), _PART):
        part = codes[start : start + _PART]
        if separator == " ":  # the end of each word counts
            marks = np.flatnonzero((part > ord(" ")) & np.append(part[1:] <= ord(" "), True))
        else:
            marks = np.flatnonzero(part == ord(separator))
        totals.append(total + np.searchsorted(marks, np.flatnonzero(part == ord("\n"))))
        total += len(marks)
    last = [] if content.endswith(b"\n") else [[total]]
    return np.diff(np.concatenate([*totals, *last])) + (separator != " ")


def _quotes_only_names(content: bytes, quote: str) -> bool:
    """And those in the strict way, which Arrow reads."""
    header = content[: max(content.find(b"\n"), 0)].decode().removeprefix("\ufeff")
    return (
        content.find(quote.encode(), len(header.encode()) + 1) < 0
        and not re.search(rf"\s{quote}", header)
        and all(name.count(quote) in (0, 2) for name in re.split("[\t;|,]", header))
    )


def _parsed_plain(content: bytes, separator: str, quote: str, width: int) -> pa.Table:
    """A full rectangle, as programs write large tables. Arrow reads only that, but several times as fast as pandas."""
    names = list(map(str, range(width)))
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**22, 2**11 * width)),
        pyarrow.csv.ParseOptions(delimiter=separator, quote_char=quote, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    return of_columns(list(map(trimmed, cells.columns)))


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
    return of_columns([trimmed(pa.chunked_array(pa.array(frame.pop(place))))[1:] for place in range(width)])


def _written(content: bytes, separator: str, wanted: Array) -> Array:
    """Whether each of these empty rows has a separator or a quote, unlike a blank line."""
    rows = csv.reader(io.StringIO(content.decode(), newline="\n"), delimiter=separator.replace(" ", ","))
    blank = [place for place, row in enumerate(rows, 1) if len(row) < 2 and row != [""] and '"' not in "".join(row)]
    return np.isin(wanted, blank, invert=True)
