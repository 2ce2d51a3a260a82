import codecs
import csv
import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcompile as tfc
from tfcompile.interop.tables.columns import of_context, read_queries
from tfcompile.interop.tables.table import read_table
from tfcompile.interop.tables.writing import csv_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAMES = ("größe", "µ", "y")
ROWS = np.array([[1.5, -20.25, 3], [0.125, 1234.5, 0], [7, 1e-5, 1]])


def read(content, folder):
    (path := folder / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(path)
    return table.names if table.has_header else None, table.numbers(range(len(table.names))).tolist()


@settings(max_examples=12 * settings().max_examples)
@given(
    rows=st.lists(st.tuples(*[st.integers(-99, 99) | st.floats(-1e6, 1e6).map(lambda x: round(x, 2))] * 3), min_size=1),
    style=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " .", " ,", "|."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    cell=st.sampled_from(["{}", '"{}"', "  {} "]),
    title=st.sampled_from([[], ["Measurements"], ["Résumé 2026", ""]]),
    header=st.booleans(),
    blank=st.sampled_from([[], [""], ["  "]]),
)
def test_a_table_saved_in_any_way_gives_its_numbers(
    rows, style, encoding, ending, cell, title, header, blank, tmp_path
):
    separator, mark = style
    lines = [NAMES] * header + [[str(value).replace(".", mark) for value in row] for row in rows]
    lines = [text for line in lines for text in (separator.join(map(cell.format, line)), *blank)]
    content = codecs.BOM_UTF16_BE * (encoding == "utf-16-be") + ending.join(title * header + lines).encode(encoding)
    assert read(content, tmp_path) == (NAMES if header else None, [list(row) for row in rows])


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    for row in (["A title"], [], NAMES, *ROWS.tolist()):
        (book["data"] if "data" in book else book.create_sheet("data")).append([None, *row])
    book.save(file)


@pytest.mark.parametrize(
    ("save", "names"),
    [
        (workbook, NAMES),
        (lambda file: pandas.DataFrame(ROWS, columns=NAMES).to_excel(file), NAMES),
        (lambda file: pandas.DataFrame(ROWS, columns=NAMES).to_csv(file), NAMES),
        (lambda file: pandas.DataFrame(ROWS).to_csv(file, index=False), ("0", "1", "2")),
        (lambda file: pandas.DataFrame(ROWS, columns=[0, 1, "y"]).to_csv(file, index=False), ("0", "1", "y")),
        (lambda file: np.savetxt(file, ROWS, header="a b y"), ("a", "b", "y")),
        (lambda file: np.savetxt(file, ROWS, header="a,b,y", delimiter=","), ("a", "b", "y")),
        (lambda file: np.save(file, ROWS), None),
        (lambda file: np.save(file, np.rec.fromarrays(ROWS.T, names="a,b,y")), ("a", "b", "y")),
        (lambda file: np.savez(file, ROWS), None),
        (lambda file: np.savez_compressed(file, y=ROWS[:, 2], X=ROWS[:, :2], X_query=ROWS[:1, :2]), None),
        (lambda file: np.savez(file, a=ROWS[:, 0], b=ROWS[:, 1], y=ROWS[:, 2]), ("a", "b", "y")),
    ],
)
def test_what_libraries_write(save, names, tmp_path):
    assert read(saved(save), tmp_path) == (names, ROWS.tolist())


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ('a,b\n"1,234.5",1.234\n"2,000",2', [[1234.5, 1.234], [2000, 2]]),
        ("a;b\n1.234,5;1,234\n2.000;2", [[1234.5, 1.234], [2000, 2]]),
        ("a;b\n1 234,5;−1\n1'000;2", [[1234.5, -1], [1000, 2]]),
        ("sep=;\na;b;\n1;2;\n;;\n3;4;", [[1, 2], [3, 4]]),
        ("Study 7, by us\na,b\n1,2\n3,4", [[1, 2], [3, 4]]),
        ("a\n1,5\n2,25", [[1.5], [2.25]]),
    ],
)
def test_separators_that_the_table_explains(text, numbers, tmp_path):
    assert read(text, tmp_path)[1] == numbers


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\n\na,b\n1,2\n\n3,\n", "row 6, column 'b': the cell is empty"),
        ("a,b,c\n1,x,2\n3,z,4", "row 2, column 'b': 'x' is not"),
        ("a,b,c\nNA,NA,NA\n1,2,3\n4,5,6", "row 2, column 'a': 'NA' is not"),
        ("1.5,x,2\n3,4,5\n6,7,8", "row 1, column 2: 'x' is not"),
        ("1,,\n3,4,5\n6,7,8", "row 1, column 2: the cell is empty"),
        (",,x,7\n3.5,4,5,1\n6,7,8.5,2", "row 1, column 1: the cell is empty"),
        ("a,b\n1,2\n3,1e999", "row 3, column 'b': '1e999' is not a finite"),
        ("a,b\n1,2\n3,1_0", "row 3, column 'b'"),
        ("a,b\n1,2\nTotal,7", "row 3, column 'a'"),
        ('a,b\n1,2\n3,"1,234"', "row 3, column 'b': '1,234' is ambiguous"),
        ("a;b\n1,5;2\n3;1.234", "row 3, column 'b': '1.234' is ambiguous"),
        ("a;b\n1;2\n3;1.234", "row 3, column 'b': '1.234' is ambiguous"),
        ("a\tb\n1\t1,234", "row 2, column 'b': '1,234' is ambiguous"),
        ("a;b\n1,5;2\n2.5;3", "row 3, column 'a': '2.5' is ambiguous"),
        ("a,b\n1,2\n1,234,5\n3,4\n5,6", "row 3, column 3: '5' is under no name"),
        ("a,b\n1,5,2,5\n3,5,4,5\n1,5,6,5", "row 2, column 3: '2' is under no name"),
        ("a,a\n1,2", "the name 'a' again"),
        ("a,b\n", "no rows of data"),
        ("", "no rows of data"),
        (b"\x89PNG\r\n\x1a\n\0\0", "is no text"),
        (b"PK\x03\x04 and no more", "cannot read"),
        (saved(lambda file: np.save(file, [[1, np.nan]])), "row 1, column 2: 'nan'"),
        (saved(lambda file: np.save(file, np.ones((2, 2, 2)))), "not (rows, columns)"),
        (saved(lambda file: np.save(file, np.ones((2, 2), complex))), "real numbers"),
        (saved(lambda file: np.save(file, np.ones((2, 2), object))), "cannot read"),
    ],
)
def test_what_could_be_misread_is_refused(content, cause, tmp_path):
    with pytest.raises(tfc.InputError) as refusal:
        read(content, tmp_path)
    assert cause in str(refusal.value)


@settings(max_examples=8 * settings().max_examples)
@given(st.text('0123,.;\t "\n\rae-#é', max_size=40) | st.binary(max_size=20))
def test_any_content_gives_numbers_or_a_clear_error(tmp_path, content):
    try:
        assert np.isfinite(read(content, tmp_path)[1]).all()
    except tfc.InputError as error:
        assert str(tmp_path) in str(error)


@pytest.mark.parametrize("query", ["B,a\n2,1", " A ;Y;b\n1;;2", "1,2", "1,0,2", "b\ta\ty\n2\t1\tunknown"])
def test_queries_are_matched_by_name_or_else_by_place(query, tmp_path):
    for name, text in (("data", "a,y,b\n5,6,7"), ("query", query)):
        (tmp_path / name).write_text(text)
    columns = of_context(read_table(tmp_path / "data"), ["Y"], 1)
    assert read_queries(read_table(tmp_path / "query"), columns).tolist() == [[1, 2]]


def queries(data, query, folder):
    for name, text in (("data", data), ("query", query)):
        Path(folder, name).write_text(text)
    columns = of_context(read_table(folder / "data"), None, 1)
    return read_queries(read_table(folder / "query", (columns.names or ())[:-1], True), columns).tolist()


@pytest.mark.parametrize(
    ("data", "query", "cause"),
    [
        ("a;y\n5,5;6", "1,5\n2,5", "'1,5' is ambiguous"),
        ("a,y\n5,6", "1 234\n2 345", "'1 234' is ambiguous"),
        ("a,y\n5,6", "1,234.5", "'1,234.5' is ambiguous"),
        ("a\tb\ty\n5,5\t6\t7", "a\tb\n1.234\t5", "'1.234' is ambiguous"),
        ("a,b,y\n5,6,7", "1,,3", "row 1, column 2: the cell is empty"),
        ("a,b,y\n5,6,7", ",2,3", "row 1, column 1: the cell is empty"),
        ("a,b,y\n5,6,7", "a b y\n1 1 1\n1   2\n2 2 2", "row 3, column 3: a cell is empty"),
        ("a,y\n5,6", 'a\n1\n""\n2', "row 3: every cell of this query is empty"),
        ("a,y\n5,6", "<0.1\n2\n3", "row 1, column 1"),
        ("4,5,6,7", "#DIV/0!,1,2\n1.5,1,2\n2,2,2", "row 1, column 1"),
    ],
)
def test_a_query_that_could_shift_or_lose_a_cell_is_refused(data, query, cause, tmp_path):
    with pytest.raises(tfc.InputError, match=cause):
        queries(data, query, tmp_path)


ONE, TWO = "a,y\n5,6", "a,b,y\n5,6,7"


@pytest.mark.parametrize(
    ("data", "query", "row"),
    [
        (TWO, "a,b\n1,2\n3,4\n,\n5,6\n,\n", 4),
        (TWO, "a;b;y\r\n1;2;0\r\n ; ; \r\n3;4;0", 3),
        (TWO, "Title\n\na\tb\n1\t2\n\t\n3\t4", 5),
        (TWO, 'a b\n1 2\n"" ""\n3 4', 3),
        (TWO, '1,2\n\n"",""\n3,4', 3),
        (TWO, '"Two\n\nlines"\na,b\n\n1,2\n,\n3,4\n5,6\n7,8', 5),
        (TWO, "a,b\r\r\n1,2\r\r\n,\r\r\n3,4\r\r\n", 3),
        (TWO, "a,b\n\n1,2\n\n,\n\n3,4", 5),
        (TWO, "a,b\n1,2\n,\n3,4\n,\n5,6", 3),
        (TWO, "a,b\n1,2\nNA,\n3,4", 3),
        (TWO, "<NA>,<NA>\n1,2\n3,4", 1),
        (ONE, "a\n1\n\n2\n3", 3),
        (ONE, "1\n \n2\n", 2),
        (ONE, 'a\n""\n2', 2),
        (ONE, "<NA>\n1\n2", 1),
    ],
)
def test_a_missing_query_is_refused(data, query, row, tmp_path):
    with pytest.raises(tfc.InputError, match=f"query, row {row}[,:]"):
        queries(data, query, tmp_path)


@pytest.mark.parametrize(
    ("data", "query", "told"),
    [
        (TWO, "Title\n,\n\na,b\n\n1,1\n2,2\n3,3\n,\n\n,\n", None),
        (TWO, "a,b\n\n1,1\n\n2,2\n\n3,3\n\n", None),
        (TWO, "\n1 1\n \n2 2\n \n3 3", None),
        (ONE, "a\r\r\n1\r\r\n2\r\r\n3\r\r\n", None),
        (ONE, 'Title\n\na\n1\n2\n3\n""\n\n', None),
        (TWO, "a,b\n1,1\n\n2,2\n3,3", "1 empty row is skipped (row 3)"),
        (TWO, "a,b\n,\n1,1\n2,2\n3,3", "1 empty row is skipped (row 2)"),
        (TWO, ",\n,\n1,1\n2,2\n3,3", "2 empty rows are skipped (rows 1, 2)"),
        (ONE, "a\n\n1\n\n2\n\n3", "3 empty rows are skipped (rows 2, 4, 6)"),
    ],
)
def test_layout_is_skipped_and_a_doubt_is_told(data, query, told, tmp_path, recwarn):
    assert [row[0] for row in queries(data, query, tmp_path)] == [1, 2, 3]
    assert [told in str(warning.message) for warning in recwarn] == [True] * bool(told)


def test_an_empty_row_of_a_workbook_is_a_missing_query_but_no_missing_context(tmp_path):
    frame = pandas.DataFrame([[1, 2], [3, 4], [None, None], [5, 6], [None, None]], columns=["a", "b"])
    frame.to_excel(path := tmp_path / "table.xlsx", index=False)
    assert read_table(path).numbers([0]).tolist() == [[1], [3], [5]]
    with pytest.raises(tfc.InputError, match="row 4: every cell of this query is empty"):
        read_table(path, of_queries=True)


def test_a_guess_about_the_first_row_is_told(tmp_path):
    for text, guess in (
        ("0,1\n2,3", "as data"),
        ("0,1,2\n.5,1,2", "as the header"),
        ("Wave 2, 2024\n.5,1,2,3", "title"),
    ):
        with pytest.warns(UserWarning, match=guess):
            read(text, tmp_path)
    assert queries("0,1,2\n0.5,1,2", "0,1\n0.25,3", tmp_path) == [[0.25, 3]]


@given(st.text('=+-@a ,;\t\r\n"', max_size=6), st.sampled_from(",;\t"))
def test_no_cell_that_is_written_is_a_formula(name, separator):
    rows = csv.reader(io.StringIO(csv_text([name, name], []), newline=""), delimiter=separator)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row)
