import numpy as np
import pandas
import pytest
from sklearn import datasets, linear_model
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tfcompile as tfc
from tfcompile.estimators import NoBoundWarning, OutsideAssumptionsWarning, TransformerClassifier, TransformerRegressor

pytestmark = pytest.mark.filterwarnings("ignore::tfcompile.estimators.OutsideAssumptionsWarning")


@parametrize_with_checks([TransformerRegressor(), TransformerClassifier()])
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # without it, one check is skipped
    check(estimator)


def test_cross_validation_of_a_pipeline_on_a_frame():
    X, y = (part[:90] for part in datasets.load_diabetes(return_X_y=True, as_frame=True))
    ours = make_pipeline(StandardScaler(), TransformerRegressor(standardize=False, eps=1e-5))
    theirs = make_pipeline(StandardScaler(), linear_model.Ridge(alpha=0.1 * 60))
    np.testing.assert_allclose(*(cross_val_score(model, X, y, cv=3) for model in (ours, theirs)), atol=1e-6)


def test_rows_outside_the_assumptions_have_no_bound():
    X, y = (part[:40] for part in datasets.load_diabetes(return_X_y=True, as_frame=True))
    fitted, queries = TransformerRegressor("lasso", {"lam": 5}).fit(X, y), X[:2].mul([1, 100], axis=0)
    np.testing.assert_equal(fitted.error_bound(queries), [fitted.model_.certificate.value, np.nan])
    with pytest.warns(OutsideAssumptionsWarning, match="1 of 2 rows"):
        fitted.predict(queries)
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(queries[X.columns[::-1]])
    with pytest.raises(tfc.InputError, match="no program 'lassoo'"):
        TransformerRegressor("lassoo").fit(X, y)


@pytest.mark.parametrize("rows", [1, 20])
def test_a_named_program_fits_an_intercept(rows):
    X = np.random.default_rng(0).standard_normal((20, 2))
    found = TransformerRegressor("ridge").fit(X[:rows], np.full(rows, 100.0)).predict(X[:3])
    np.testing.assert_allclose(found, np.full(3, 100.0), strict=True)


def typed(data, centre: tfc.Intercept = False):
    return data.mean(data.y) if centre else 0


def quoted(data: "tfc.Data", centre: "tfc.Intercept" = False):
    return typed(data, centre)


def untyped(data: "Unknown", intercept=False):  # noqa: F821
    return typed(data, intercept)


def other(data, centre: bool = False):
    return typed(data, centre)


@pytest.mark.parametrize(
    ("program", "params", "expected"),
    [(typed, None, 5), (quoted, None, 5), (untyped, None, 5), (typed, {"centre": False}, 0), (other, None, 0)],
)
def test_an_intercept_is_found_by_its_type(program, params, expected):
    X = np.random.default_rng(0).standard_normal((6, 2))
    found = TransformerRegressor(program, params).fit(X, np.full(6, 5.0)).predict(X[:1])
    np.testing.assert_allclose(found, [expected], atol=1e-3)


def test_probabilities_are_within_the_bound_of_scikit_learns():
    X, y = (part[50::2] for part in datasets.load_iris(return_X_y=True))
    X, y = X - X.mean(axis=0), np.where(y == 1, "no", "yes")
    ours = TransformerClassifier("logistic", {"intercept": False}, standardize=False).fit(X, y)
    theirs = linear_model.LogisticRegression(C=10 / len(X), fit_intercept=False, tol=1e-12).fit(X, y)
    assert (np.abs(ours.predict_proba(X) - theirs.predict_proba(X)).max(axis=1) <= ours.error_bound(X)).all()
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


SMALL = np.random.default_rng(1).standard_normal((30, 2))
LINE = SMALL[:, 0] + np.random.default_rng(2).standard_normal(30) / 10


def test_hubers_predictions_shift_with_the_labels():
    fits = [TransformerRegressor("huber").fit(SMALL, LINE + shift) for shift in (0, 1000)]
    gaps = np.abs(fits[1].predict(SMALL) - 1000 - fits[0].predict(SMALL))
    assert (gaps <= fits[0].error_bound(SMALL) + fits[1].error_bound(SMALL)).all()


def test_rare_positives_keep_their_share():
    X = np.random.default_rng(0).standard_normal((200, 2))
    assert TransformerClassifier().fit(X, np.arange(200) < 2).predict_proba(X)[:, 1].mean() == pytest.approx(
        0.01, abs=2e-3
    )


def test_poisson_fits_large_counts():
    y = np.random.default_rng(0).poisson(100 * np.exp(0.3 * SMALL[:, 0]))
    fitted = TransformerRegressor("poisson").fit(SMALL, y)
    assert fitted.predict(SMALL).mean() == pytest.approx(y.mean(), abs=0.1)
    assert (fitted.error_bound(SMALL) < 0.05).all()


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_the_default_tolerance_follows_the_labels(size):
    fitted = TransformerRegressor().fit(SMALL, size * LINE)
    theirs = make_pipeline(StandardScaler(), linear_model.Ridge(alpha=3)).fit(SMALL, size * LINE).predict(SMALL)
    assert (np.abs(fitted.predict(SMALL) - theirs) <= fitted.error_bound(SMALL)).all()
    assert fitted.error_bound(SMALL).max() < 1e-3 * size


def test_a_coarser_tolerance_is_told():
    def lossy(data):
        return (data.mean(data.y) + 3e11 * data.x[0]) - tfc.relu(3e11 * data.x[0])

    with pytest.warns(UserWarning, match="is out of reach, so the model is compiled for"):
        assert 1e-3 < TransformerRegressor(lossy).fit(SMALL, LINE).model_.certificate.value < 0.1


@pytest.mark.parametrize(("program", "eps"), [("lasso", 0.1), ("ridge", None)])
def test_a_model_without_a_bound_warns(program, eps):
    X = np.random.default_rng(0).standard_normal((3, 4))
    with pytest.warns(NoBoundWarning):
        fitted = TransformerRegressor(program, eps=eps).fit(X, X[:, 0])
    with pytest.warns(NoBoundWarning):
        fitted.predict(X)


@pytest.mark.filterwarnings("ignore::tfcompile.estimators.NoBoundWarning")
@pytest.mark.parametrize("program", ["least_squares", "nonnegative"])
def test_the_default_fit_of_collinear_columns_compiles_one_step(program):
    X = np.random.default_rng(3).standard_normal((25, 3))
    X[:, 2] = X[:, 0] + X[:, 1]
    y = X @ [0.5, 1, 0] + 2
    fitted, fista = TransformerRegressor(program).fit(X, y), TransformerRegressor(program, optimize=True).fit(X, y)
    assert len(fitted.model_.blocks) < 10 < len(fista.model_.blocks) <= fista.model_.layers < fitted.model_.layers
    assert fitted.model_.certificate.claim == "objective"
    assert np.mean((fitted.predict(X) - y) ** 2) / 2 <= fitted.model_.certificate.value  # the least loss is 0


def test_the_default_fit_of_independent_columns_is_optimized():
    X = np.random.default_rng(3).standard_normal((25, 3))
    auto, true, false = (
        TransformerRegressor("least_squares", optimize=flag).fit(X, X[:, 0]).model_.layers
        for flag in ("auto", True, False)
    )
    assert auto == true < false


def test_a_frame_with_text():
    X = pandas.DataFrame({"name": [f"n{i}" for i in range(30)], "site": ["b", "a", "c"] * 10, "x": SMALL[:, 0]})
    fitted, coded = (
        TransformerRegressor(ignore=["name"]).fit(X, LINE),
        pandas.get_dummies(X.iloc[:, 1:], drop_first=True),
    )
    theirs = make_pipeline(StandardScaler(), linear_model.Ridge(alpha=3)).fit(coded, LINE).predict(coded)
    assert (np.abs(fitted.predict(X[:2]) - theirs[:2]) <= fitted.error_bound(X[:2])).all()
    assert fitted.feature_names_in_.tolist() == ["name", "site", "x"]
    with pytest.raises(tfc.InputError, match="the level 'd' is new"):
        fitted.predict(X.assign(site="d"))


def test_labels_far_from_0_keep_a_fine_tolerance():
    assert TransformerRegressor().fit(SMALL, 1e6 + LINE).model_.certificate.value < 2e-3 * LINE.std()


def test_constant_labels_have_a_bound():
    fitted = TransformerRegressor().fit(SMALL, np.full(len(SMALL), 5.0))
    assert (abs(fitted.predict(SMALL) - 5) <= fitted.error_bound(SMALL)).all()
