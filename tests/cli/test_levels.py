"""Tables shaped like public ones, from file to predictions in two commands."""

import io
from pathlib import Path

import numpy as np
import pandas
import pytest
from sklearn import linear_model

import tfcompile as tfc

RANDOM = np.random.default_rng(2)
N = 30
BIRDS = pandas.DataFrame(
    {
        "tag": [f"N{i}A" for i in range(N)],
        "species": np.resize(["Gentoo", "Adelie", "Chinstrap"], N),
        "bill": RANDOM.normal(44, 5, N).round(1),
        "sex": np.resize(["male", "female"], N),
        "ringed": RANDOM.random(N) < 0.5,
        "year": np.resize([2007, 2009, 2008, 2009, 2007], N),
        "mass": RANDOM.normal(4.2, 0.8, N).round(2),
    }
)
GAPPY = BIRDS.assign(bill=BIRDS.bill.mask(BIRDS.index == 3), sex=BIRDS.sex.mask(BIRDS.index.isin([3, 8])))
COMPILE = "compile ridge -p intercept=true --standardize --eps 1e-6 --like data -o model"


def ridge(frame, label, categorical=()):
    X = pandas.get_dummies(frame.drop(columns=label).astype(dict.fromkeys(categorical, "category")), drop_first=True)
    X = (X := X.to_numpy(float)) / X.std(axis=0)
    return linear_model.Ridge(alpha=0.1 * len(X)).fit(X, frame[label]).predict(X)


def assert_predicts(call, expected, options=""):
    found = pandas.read_csv(io.StringIO(call(f"run model data --query query {options}")))
    assert len(found) == len(expected) and (abs(found.prediction - expected) <= found.bound).all()


@pytest.mark.parametrize(
    "save",
    [
        lambda frame, path: frame.to_csv(path, index=False, na_rep="NA"),
        lambda frame, path: frame.to_csv(path, sep=";", decimal=",", na_rep="?", compression="gzip"),
        lambda frame, path: frame.astype({"species": "category"}).to_parquet(path),
    ],
)
def test_text_truth_values_and_missing_cells(call, save):
    save(GAPPY, "data")
    save((whole := GAPPY.dropna()).iloc[:, ::-1], "query")
    with pytest.warns(UserWarning, match="2 of 30 rows are left out"):
        call(f"{COMPILE} --ignore tag --categorical year --drop-missing")
    assert_predicts(call, expected := ridge(whole.drop(columns="tag"), "mass", ["year"]))
    model = tfc.load("model")
    assert model.metadata.columns[:3] == ("species=Chinstrap", "species=Gentoo", "bill")
    features = whole.drop(columns="mass")
    np.testing.assert_allclose(model(features, whole.mass, features), expected, atol=model.certificate.value, rtol=0)


def test_a_table_without_a_header_and_with_quoted_names(call):
    cars = BIRDS[["mass", "bill", "year", "tag"]]
    lines = [f'{a:<6} {"?" if i == 4 else b:<6} {c}\t"ford {d} gl"\n' for i, (a, b, c, d) in enumerate(cars.values)]
    Path("data").write_text("".join(lines))
    call(f"{COMPILE} --label 1 --ignore 4 --categorical 3 --drop-missing")
    for query in (lines, [line.split(None, 1)[1] for line in lines]):
        Path("query").write_text("".join(query[:4] + query[5:]))
        assert_predicts(call, ridge(cars.drop(index=4, columns="tag"), "mass", ["year"]))


def test_a_model_without_a_table_takes_the_levels_of_its_context(call):
    for name in ("data", "query"):
        BIRDS[["tag", "species", "mass"]].to_csv(name, index=False)
    call("compile ridge -p intercept=true --standardize --d 2 --n 30 --y-abs 9 --spectrum 0.1 3 --eps 1e-6 -o model")
    assert_predicts(call, ridge(BIRDS[["species", "mass"]], "mass"), "--ignore tag")


@pytest.mark.parametrize(
    ("frame", "options", "said"),
    [
        (BIRDS.assign(ticket=["A/5", *range(N - 1)]), "--label mass", ["'tag' looks like an id", "'A/5'", "--ignore"]),
        (BIRDS.assign(tag=np.resize(["$5", "$7"], N)), "", ["as in '$5'"]),
        (GAPPY, "--ignore tag", ["row 5, column 'bill': the cell is empty", "--drop-missing"]),
        (GAPPY, "--ignore tag --ignore bill", ["row 5, column 'sex'", "--drop-missing"]),
        (BIRDS.assign(mass=None), "--ignore tag --drop-missing", ["every row has a missing cell (30 in 'mass')"]),
        (BIRDS, "--ignore tags", ["no column 'tags'"]),
        (BIRDS, "--ignore tag --label tag", ["'tag' is ignored, and is also asked for"]),
        (BIRDS, "--ignore tag --categorical mass", ["'mass' is a label"]),
    ],
)
def test_a_refusal_names_the_column_and_a_remedy(call, frame, options, said):
    frame.to_csv("data", index=False)
    message = call(f"{COMPILE} {options}", 2)[1]
    assert [part for part in said if part not in message] == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"species": "Emperor"}, "row 2, column 'species': the level 'Emperor' is new"),
        ({"year": 2010}, "column 'year': the level '2010' is new"),
        ({"sex": None}, "a query is never left out"),
    ],
)
def test_a_query_must_have_a_known_level(call, change, said):
    BIRDS.to_csv("data", index=False)
    BIRDS[:2].assign(**change).to_csv("query", index=False)
    call(f"{COMPILE} --ignore tag --categorical year --drop-missing")
    assert said in call("run model data --query query", 2)[1]


@pytest.mark.parametrize(("name", "values"), [("row", range(1, N + 1)), ("BirdId", RANDOM.permutation(900)[:N])])
def test_a_numeric_id_gets_a_warning(call, name, values, recwarn):
    BIRDS.drop(columns="tag").assign(**{name: values}).to_csv("data", index=False)
    call(f"{COMPILE} --label mass")
    (said,) = (str(warning.message) for warning in recwarn)
    assert f"{name!r} looks like an id" in said and "--ignore" in said


def test_both_spellings_of_an_accent_are_one_level(call):
    towns = BIRDS[["species", "mass"]].replace({"Adelie": "Ad\u00e9lie"})
    mixed = towns.assign(species=towns.species.mask(towns.index % 6 == 1, "Ade\u0301lie"))
    mixed.to_csv("data", index=False)
    mixed.to_csv("query", index=False)
    call(COMPILE)
    assert_predicts(call, ridge(towns, "mass"))


@pytest.mark.parametrize("typed", ["gentoo", "Gentoo.", "Gen too", "\uff27entoo"])
def test_levels_that_look_like_one_get_a_warning(call, typed):
    BIRDS[["mass"]].assign(kind=np.resize(["Gentoo", typed, "A+", "A-"], N)).to_csv("data", index=False)
    with pytest.warns(UserWarning, match="count as different levels") as said:
        call(f"{COMPILE} --label mass")
    assert len(said) == 1 and repr(typed) in str(said[0].message)


def test_codes_that_spell_one_number_differently_stay_apart(call):
    frame = BIRDS[["bill", "mass"]].assign(code=np.resize(["250.1", "250.10", "401"], N))[["code", "bill", "mass"]]
    frame.to_csv("data", index=False)
    frame.to_csv("query", index=False)
    call(f"{COMPILE} --categorical code")
    assert tfc.load("model").metadata.table.features[0].levels == ("250.1", "250.10", "401")
    assert_predicts(call, ridge(frame, "mass"))


def test_a_query_with_a_level_such_as_average_is_no_summary(call):
    frame = BIRDS[["bill", "mass"]].assign(grade=np.resize(["Average", "Good", "Poor", "Good"], N))
    frame.loc[:3, "bill"] = [44, 43, 45, 44]
    frame[["grade", "bill", "mass"]].to_csv("data", index=False)
    frame[:4][["grade", "bill"]].to_csv("query", index=False)
    call(COMPILE)
    assert_predicts(call, ridge(frame, "mass")[:4])


def test_a_lone_query_column_follows_the_contexts_decimal_comma(call):
    Path("data").write_text("sales;y\n1.200,5;3\n80;1\n2.400;5\n950;2\n")
    Path("query").write_text("sales\n1.200\n2.400\n")
    call(COMPILE)
    assert "'1.200' is ambiguous" in call("run model data --query query", 2)[1]
