"""The solvers that judge the programs, on problems whose answers are known."""

import numpy as np
import pytest
from sklearn import linear_model

from support import solvers


@pytest.mark.parametrize("tilt", [0, 2e-16, 1e-9, 1e-3])
def test_the_least_objective_keeps_to_the_ball_where_the_features_are_nearly_singular(tilt):
    # Weights of size 1/tilt would fit both labels.
    X, y = np.array([[1, -1], [tilt, tilt]]), np.array([0.0, 1.0])
    least = solvers.least_objective(X, y, 2**0.5, positive=True)
    assert least == pytest.approx((1 - 2 * tilt) ** 2 / 4, rel=0, abs=1e-11)


@pytest.mark.parametrize(
    ("radius", "l1", "positive", "w"),
    [(9, 0.5, False, (3, -4)), (1, 0.5, False, (0.6, -0.8)), (9, 0, True, (4, 0)), (1, 0, True, (1, 0))],
)
def test_the_least_objective_with_orthogonal_features(radius, l1, positive, w):
    X, y = np.eye(2), np.array([4.0, -5.0])
    least = solvers.least_objective(X, y, radius, l1, positive)
    assert least == pytest.approx(solvers.objective(X, y, np.array(w), l1), rel=0, abs=1e-11)


@pytest.mark.filterwarnings("ignore:Objective did not converge")
def test_a_solver_that_stops_early_is_not_believed(monkeypatch):
    lasso, X = linear_model.Lasso, np.array([[1, 0.9], [0.9, 1], [1, 1]])
    monkeypatch.setattr(linear_model, "Lasso", lambda **options: lasso(**options | {"max_iter": 2}))
    with pytest.raises(AssertionError, match="the reference is off"):  # it has the wrong signs, so polishing fails
        solvers.predict("lasso", X, X @ [0, 2], X)
