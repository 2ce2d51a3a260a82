"""What reports and other programs add to a table, and the kinds of file that hold one."""

import gzip
import io
import warnings

import numpy as np
import pandas
import pytest

import tfcompile as tfc
from tfcompile.format import limits
from tfcompile.interop.tables.table import read_table

ROWS = [[59, 70.5, 10], [48, 81.5, 20], [72, 64.5, 35], [30, 90.25, 5]]
FRAME = pandas.DataFrame(ROWS, columns=["age", "weight", "dose"])
BODY = FRAME.to_csv(index=False).partition("\n")[2]


def read(content, folder, known=()):
    (path := folder / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    with warnings.catch_warnings(record=True, action="always") as said:
        table = read_table(path, known)
        return (
            list(table.names),
            table.numbers(range(len(table.names))).tolist(),
            " ".join(str(w.message) for w in said),
        )


def again(frame):
    return pandas.read_csv(io.StringIO(frame.to_csv()))


def like_r(separator, names, quote='"'):
    lines = [[f"{quote}{name}{quote}" for name in FRAME]]
    lines += [[f"{quote}{name}{quote}", *map(str, row)] for name, row in zip(names, ROWS, strict=True)]
    return "\n".join(map(separator.join, lines))


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_parquet(),
        FRAME.set_axis([7, 3, 9, 4]).astype({"dose": "Int8", "weight": "float32"}).to_parquet(),
        gzip.compress(FRAME.to_csv().encode("utf-16")),
        gzip.compress(FRAME.to_parquet()),
        like_r(" ", "1234"),
        like_r(" ", "2579"),
        like_r(",", ["Mazda RX4", "Datsun 710", "Valiant", "Merc 240D"]),
        like_r("\t", "1234", quote=""),
        like_r(" ", ["Ohio", "Utah", "Iowa", "Texas"], quote=""),
        "'age','weight','dose'\n" + BODY,
        "'age' 'weight' 'dose'\n" + BODY.replace(",", " "),
        again(FRAME).to_csv(),
        again(again(FRAME)).to_csv(index=False),
    ],
    ids=range(13),
)
def test_the_clean_table_comes_out_in_silence(content, tmp_path):
    assert read(content, tmp_path) == (list(FRAME), ROWS, "")


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("age,weight,dose\nyears,kg,mg\n" + BODY, "row 2 is skipped as a row of units"),
        ("Trial 3\nage,weight,dose\n[a],(kg),-\n" + BODY, "row 3 is skipped as a row of units"),
        ("age,weight,dose\n,,%\n" + BODY, "row of units"),
        (
            pandas.concat([FRAME, FRAME.sum().to_frame("Total").T]).to_csv(),
            "row 6 is labelled 'Total', and it is skipped",
        ),
        (pandas.concat([FRAME, FRAME.agg(["mean", "median"]).round(1)]).to_csv(), "'median', and it is skipped"),
        ("age,weight,dose\n" + BODY + "Sum:,306.75,70", "'Sum:', and it is skipped"),
    ],
)
@pytest.mark.parametrize("known", [(), ("age", "weight")])
def test_what_is_skipped_is_told(content, told, known, tmp_path):
    names, rows, said = read(content, tmp_path, known)
    assert (names, rows) == (list(FRAME), ROWS) and told in said


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("age,weight,dose\n" + BODY + "209,306.75,70", "row 6 holds the totals of the other rows"),
        ("age,weight,dose\n" + BODY + "52.25,76.69,17.5", "row 6 holds the means of the other rows"),
        (",a,y\nShell,1,5\nBP,2,9\nEni,4,4\nTotal,1,2", "row 5 is labelled 'Total', and it is read as data"),
        (",a,y\nN1,1,5\nN2,2,9\nN Total,3,14\nS1,4,4\nS2,1,2", "row 4 is labelled 'N Total'"),
        ("age,weight,dose\nsummers,stone,drops\n" + BODY, "row 2 is read as the header, and not row 1"),
        ("age,price\n59,1.510\n48,750", "'1.510' is read as 1.51"),
        ("age\tprice\n59\t1.512\n48\t750", "'1.512' is read as 1.512"),
        ('age,price\n59,"1,510"\n48,750', "'1,510' is read as 1510"),
    ],
)
def test_a_doubt_is_told(content, told, tmp_path):
    assert told in read(content, tmp_path)[2]


def test_quoted_thousands_beside_decimal_points(tmp_path):
    assert read('a,b\n1.5,"1,510"\n2,75', tmp_path)[1:] == ([[1.5, 1510], [2, 75]], "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("age|price\n59|2.300\n48|970", "row 2, column 'price': '2.300' is ambiguous"),
        (FRAME.where(FRAME != 20).to_parquet(), "row 2, column 'dose'"),
        (FRAME.assign(dose=[[1]] * 4).to_parquet(), "holds lists or records in the column 'dose'"),
        (FRAME.to_parquet()[:-20], "cannot read"),
        (gzip.compress(BODY.encode())[:-9], "cannot read"),
    ],
    ids=range(5),
)
def test_refusals(content, cause, tmp_path):
    with pytest.raises(tfc.InputError, match=cause):
        read(content, tmp_path)


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("TABLE_BYTES", gzip.compress(b"1,2\n" * 9000)),
        ("TABLE_BYTES", gzip.compress(b"1,2\n" * 9000) + gzip.compress(b"1,2\n")),
        ("CELLS", pandas.DataFrame({"a": np.zeros(9000)}).to_parquet()),
        ("ROWS", b"1,2\n" * 9000),
    ],
    ids=range(4),
)
def test_limits_hold_for_what_is_unpacked(limit, content, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 5000)
    with pytest.raises(tfc.InputError, match="the limit is 5,000"):
        read(content, tmp_path)


def test_both_parsers_give_every_digit(tmp_path):
    values = np.random.default_rng(0).standard_normal((12_000, 3)) * [1e-200, 1, 1e17]
    text = "a,b,c\n" + "\n".join(",".join(map(repr, row)) for row in values.tolist())
    for content in (text, "A title\n" + text, text.replace(",", ";").replace(".", ",")):
        assert read(content, tmp_path)[1:] == (values.tolist(), "")


@pytest.mark.parametrize("index", [True, False])
def test_a_table_of_words_alone_has_a_header(index, tmp_path):
    pandas.DataFrame({"deck": list("ABAB"), "saved": ["yes", "no"] * 2}).to_csv(path := tmp_path / "t", index=index)
    assert (read_table(path).names, len(read_table(path).cells)) == (("deck", "saved"), 4)
