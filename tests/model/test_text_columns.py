import numpy as np
import pandas
import pytest

import tfcompile as tfc
from support import models

RANDOM = np.random.default_rng(4)
FRAME = pandas.DataFrame(
    {
        "site": np.resize(["b", "C", "a"], 12),
        "size": pandas.Categorical(np.resize(["small", "large"], 12), ["tiny", "small", "large"]),
        "rain": RANDOM.standard_normal(12),
        "plot": np.resize([10, 9, 9, 10.0], 12),
        "note": list("abcdefghijkl"),
    }
)
CODED = np.c_[FRAME.site == "b", FRAME.site == "C", FRAME["size"] == "large", FRAME.rain, FRAME["plot"] == 10]
Y = RANDOM.standard_normal(12)


@pytest.fixture(scope="module")
def model():
    return tfc.compile(models.shipped("ridge"), like=(FRAME, Y), ignore=["note"], categorical=["plot"])


def test_the_levels_are_in_rs_order_and_survive_a_file(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = tfc.load(tmp_path / "model")
    assert loaded.metadata.columns[:-1] == ("site=b", "site=C", "size=large", "rain", "plot=10")
    expected = CODED[:1] @ np.linalg.solve(CODED.T @ CODED + 1.2 * np.eye(5), CODED.T @ Y)
    query = FRAME.iloc[:1, 3::-1].astype({"plot": int, "size": str})
    for given in ((FRAME, Y, query), ([FRAME, FRAME], Y, query), (CODED, Y, CODED[:1])):
        assert (np.abs(loaded(*given).numpy() - expected) <= loaded.error_bound(*given)).all()


def test_interpret_takes_the_levels_of_its_context():
    frame, coded = FRAME[["site", "rain"]], CODED[:, [0, 1, 3]]
    found, expected = (tfc.interpret(models.shipped("ridge"), X, Y, X[:1]) for X in (frame, coded))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"site": "d"}, "X_query, row 0, column 'site': the level 'd' is new"),
        ({"site": None}, "the cell is missing"),
        ({"rain": np.nan}, "dropna"),
    ],
)
def test_a_bad_query(model, change, cause):
    with pytest.raises(tfc.InputError, match=cause):
        model(FRAME, Y, FRAME[:1].assign(**change))


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (FRAME, {}, "'note' of X looks like an id"),
        (FRAME.assign(note=["?", *map(str, range(11))]), {}, "holds numbers, and also '?'"),
        (FRAME.assign(note=pandas.date_range("2020", periods=12)), {}, "'note' of X holds dates or times"),
        (FRAME, {"ignore": ["notes"]}, "no column 'notes'"),
        (CODED, {"categorical": ["0"]}, "X is none"),
    ],
)
def test_a_bad_frame(X, options, cause):
    with pytest.raises(tfc.InputError, match=cause):
        tfc.compile(models.shipped("ridge"), like=(X, Y), **options)


def test_text_under_another_name_is_named(model):
    with pytest.raises(tfc.InputError, match="text in the column 'place', and lacks the model's column 'site'"):
        model(FRAME, Y, FRAME.rename(columns={"site": "place"}))
