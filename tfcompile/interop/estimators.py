"""scikit-learn estimators whose `fit` compiles a transformer, and keeps the data as its context."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from tfcompile.compiler.pipeline import compile
from tfcompile.errors import InputError, ToleranceError
from tfcompile.format.layout import TableLayout
from tfcompile.format.weights import Array
from tfcompile.interop.extras import require
from tfcompile.language.intercepts import intercept_of
from tfcompile.language.programs import shipped
from tfcompile.language.tracing import parameters
from tfcompile.model import frames
from tfcompile.model.names import places
from tfcompile.model.standardization import constant_columns
from tfcompile.model.transformer import Transformer

require("sklearn", "tfcompile.estimators")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data  # noqa: E402

_SHARES = 1e-3, 1e-2, 1e-1  # of the labels' scale: the tolerances that "auto" tries in turn
_FLOATS = [np.float64, np.float32]  # float32 stays, since rounding noise is judged by the type


class OutsideAssumptionsWarning(UserWarning):
    """Some rows were predicted with no bound."""


class NoBoundWarning(UserWarning):
    """The model has no bound on any prediction."""


class _Compiled(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        program: str | Callable[..., Any] | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        eps: float | Literal["auto"] | None = "auto",
        standardize: bool = True,
        headroom: float = 2.0,
        optimize: bool | Literal["auto"] = "auto",
        attention: str = "relu",
        ignore: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
    ) -> None:
        self.ignore, self.categorical = ignore, categorical
        self.program, self.params, self.eps, self.standardize = program, params, eps, standardize
        self.headroom, self.optimize, self.attention = headroom, optimize, attention

    def _validated(self, X: Any, y: Any, **options: Any) -> tuple[Array, Array]:
        self._layout, self._columns = frames.layout_of(X, self.ignore, self.categorical), None
        if self._layout == TableLayout():
            features, labels = validate_data(self, X, y, dtype=_FLOATS, **options)
        else:
            validate_data(self, X, y, skip_check_array=True)
            features, labels = check_X_y(
                X := frames.coded("X", X, self._layout), y, dtype=_FLOATS, estimator=self, **options
            )
            self._columns = tuple(X.columns)
        frames.warn_of_ids(X)
        if self.standardize and hasattr(X, "columns"):  # one array loses the types of a frame's columns
            with contextlib.suppress(InputError):  # scikit-learn also parses text
                features = np.where(constant_columns(X), features[0], features)
        return features, labels

    def _compile(self, X: Array, labels: Array, default: str, tolerances: Sequence[float] = _SHARES) -> Self:
        """`labels` is (problems, n), and one model serves all of them; or (1, n, k), for one problem of k labels."""
        program = default if self.program is None else self.program
        program = shipped(program) if isinstance(program, str) else program
        params, intercept = parameters(program, self.params), intercept_of(program, self.params)
        if intercept and intercept.value is False and intercept.name not in (self.params or {}):
            params[intercept.name] = intercept.unbiased
        like = X[None], np.atleast_3d(labels)
        build = functools.partial(
            compile,
            program,
            params,
            like=like,
            headroom=self.headroom,
            standardize=self.standardize,
            attention=self.attention,
            optimize=self.eps is not None and self.optimize,
            columns=self._columns and (*self._columns, *[""] * like[1].shape[2]),
        )
        eps = self.eps
        self.model_ = _finest(build, tolerances) if isinstance(eps, str) and eps == "auto" else build(eps=eps)
        self.model_.metadata = replace(self.model_.metadata, table=self._layout)
        if self.model_.metadata.outputs[0].shape != labels.shape[2:]:
            each = " for each class" * (labels.ndim > 2)
            raise InputError(f"an estimator needs a program whose prediction is one number{each}")
        self.X_, self.y_ = X.copy(), labels.copy()
        self._warn_without_bound(4)
        return self

    def _warn_without_bound(self, stacklevel: int) -> None:
        if (certificate := self.model_.certificate) is None:
            warnings.warn("the model has no certificate, so no prediction has a bound", NoBoundWarning, stacklevel)
        elif certificate.claim == "objective":
            found = "the certificate bounds only the objective's gap, so no prediction has a bound"
            warnings.warn(f"{found}; an l2 penalty, or fewer features, would give one", NoBoundWarning, stacklevel)

    def _inputs(self, X: Any) -> tuple[Array, Array, Array]:
        check_is_fitted(self)
        if self._columns is None:
            return self.X_[None], np.atleast_3d(self.y_), validate_data(self, X, reset=False, dtype=_FLOATS)
        if not frames.is_frame(X):
            raise InputError("this estimator codes or ignores columns by their names, so X must be a pandas frame")
        coded = frames.coded("X", X, self._layout)
        coded = coded.iloc[:, places("X", tuple(coded.columns), self._columns, "the training data")]
        return self.X_[None], np.atleast_3d(self.y_), check_array(coded, dtype=_FLOATS, estimator=self)

    def _outputs(self, X: Any) -> Array:
        """(problems, rows), or (1, rows, k)."""
        inputs = self._inputs(X)
        self._warn_without_bound(4)
        if self.model_.certificate is not None and not (found := self.model_.check(*inputs)):
            count, rows = int((~found.holds.all(axis=0)).sum()), len(inputs[2])
            message = f"{count} of {rows} rows have no bound, and may be far off; raise headroom.\n{found}"
            warnings.warn(message, OutsideAssumptionsWarning, stacklevel=3)
        return np.asarray(self.model_(*inputs).detach().cpu().numpy())

    def error_bound(self, X: Any) -> Array:
        """For each row, how far the model may be from the program's exact prediction; NaN where nothing says."""
        inputs = self._inputs(X)
        return np.asarray(self.model_.error_bound(*inputs).max(axis=0))


def _finest(build: Callable[..., Transformer], tolerances: Sequence[float]) -> Transformer:
    for eps in tolerances:
        try:
            model = build(eps=eps)
        except ToleranceError:
            if eps == tolerances[-1]:
                raise
            continue
        if eps != tolerances[0]:
            told = f"eps = {tolerances[0]:.3g} is out of reach, so the model is compiled for {eps:.3g}"
            warnings.warn(told, stacklevel=4)
        break
    return model


def _tolerances(labels: Array) -> list[float]:
    """Shares of their standard deviation. Rounding grows with their size, so shares of a thousandth of that follow."""
    size = float(np.abs(labels).max()) or 1e3
    spread = float((labels / size).std())
    scales = [spread] * (spread > 1e-12) + [1e-3] * (spread < 1e-3)
    return sorted({share * float(f"{size * scale:.2g}") for scale in scales for share in _SHARES})


class TransformerRegressor(RegressorMixin, _Compiled):  # type: ignore[misc]
    """`program` is a function or a shipped name, by default ridge, with any intercept on. See `tfc.compile`.

    After `fit`, `model_` is the transformer, and `X_` and `y_` are its context.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._validated(X, y, y_numeric=True)
        return self._compile(X, labels := y.astype(np.float64)[None], "ridge", _tolerances(labels))

    def predict(self, X: Any) -> Array:
        return np.asarray(self._outputs(X)[0])


class TransformerClassifier(ClassifierMixin, _Compiled):  # type: ignore[misc]
    """Like the regressor, for a program that takes labels 0 and 1 and predicts a probability: by default logistic.

    With more than two classes, one model sets each against the rest. The bound is on those probabilities, before they
    are scaled to add up to 1. With `multinomial`, the program gets one-hot label columns instead, and predicts all
    probabilities at once. It is then softmax_regression by default, unless there are only two classes.
    """

    def __init__(
        self,
        program: str | Callable[..., Any] | None = None,
        params: Mapping[str, Any] | None = None,
        *,
        eps: float | Literal["auto"] | None = "auto",
        standardize: bool = True,
        headroom: float = 2.0,
        optimize: bool | Literal["auto"] = "auto",
        attention: str = "relu",
        multinomial: bool = False,
        ignore: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
    ) -> None:
        options = {"standardize": standardize, "headroom": headroom, "optimize": optimize, "attention": attention}
        super().__init__(program, params, eps=eps, ignore=ignore, categorical=categorical, **options)  # type: ignore[arg-type]
        self.multinomial = multinomial

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._validated(X, y)
        check_classification_targets(y)
        classes, places = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"a classifier needs two classes or more, and y has one class: {classes[0]!r}")
        if self.multinomial and (len(classes) > 2 or self.program is not None):
            self._compile(X, np.eye(len(classes))[places][None], "softmax_regression")
        else:
            marked = np.arange(len(classes) == 2, len(classes))
            self._compile(X, (places == marked[:, None]).astype(np.float64), "logistic")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        outputs = self._outputs(X).clip(np.finfo(float).tiny, 1)
        shares = outputs[0] if outputs.ndim == 3 else outputs.T
        if shares.shape[1] == 1:
            return np.hstack([1 - shares, shares])
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])
