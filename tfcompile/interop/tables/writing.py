"""CSV that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable, Sequence


def csv_text(header: Sequence[str], rows: Iterable[Sequence[float | None]]) -> str:
    """Every digit of each number; None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(rows)
    return text.getvalue()


def _inert(name: str) -> str:
    """An apostrophe keeps text from being a formula, wherever a spreadsheet of any locale could start a cell."""
    return re.sub(r"""(^|[,;\t\r\n])(?=[\s"]*[-=+@])""", r"\1'", name)
