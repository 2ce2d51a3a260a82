"""Small programs that between them run every pass, every target and each kind of claim.

A fixed number of steps comes with their size. An open size is by definition the planner's, so no choice of it is wrong.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import sympy

import tfcompile as tfc
from support.models import shipped

SMALL = tfc.Assumptions(d=2, n=6, x_norm=1.5, y_abs=2, spectrum=(0.1, 1.2), w_norm=1)
SLOW = replace(SMALL, spectrum=(0.002, 1.2))
FLAT = replace(SMALL, d=3, n=2, spectrum=(0, 2))


@dataclass(frozen=True)
class Case:
    program: Any
    params: dict[str, Any] = field(default_factory=dict)
    assume: tfc.Assumptions = SMALL
    options: dict[str, Any] = field(default_factory=dict)

    def compiled(self) -> tfc.Transformer:
        return tfc.compile(self.program, self.params, assume=self.assume, **{"eps": 1e-2} | self.options)


def products(data: tfc.Data) -> Any:
    return data.x @ data.mean(data.x * data.x * data.y) + data.x @ data.x


def nested(data: tfc.Data) -> Any:
    def step(t: int, w: tfc.Value) -> tfc.Value:
        return tfc.repeat(2, lambda s, v: v - data.mean((data.x @ v - data.y) * data.x) / 2, w) / 2

    return data.x @ tfc.repeat(3, step, tfc.zeros(data.d))


def columns(data: tfc.Data) -> Any:
    score = data.x @ data.mean(data.y * data.x)
    return data.x @ data.mean(score * tfc.relu(score) * data.x)


def squashed(data: tfc.Data) -> Any:
    return tfc.apply(sympy.tanh, data.x @ data.mean(data.y * data.x))


def determinant(data: tfc.Data) -> Any:
    return tfc.log_det(data, [0.5])[0]


SOFTMAX, OPTIMIZE, DECODER = {"attention": "softmax"}, {"optimize": True}, {"target": "decoder"}
LLAMA = {"target": "llama"}
CASES = {
    "ridge": Case(shipped("ridge"), {"intercept": True}, options={"eps": 1e-6}),
    "ridge, softmax": Case(shipped("ridge"), {"intercept": True}, options=SOFTMAX),
    "lasso, float32": Case(shipped("lasso"), options={"dtype": "float32"}),
    "logistic": Case(shipped("logistic")),
    "logistic, in heads": Case(shipped("logistic"), {"steps": 4, "eta": 0.5}, options={"functions": "heads"}),
    "logistic, softmax": Case(shipped("logistic"), options=SOFTMAX),
    "selection": Case(shipped("ridge_holdout"), {"lams": (0.1, 1.0)}),
    "selection, softmax": Case(shipped("ridge_holdout"), {"lams": (0.1, 1.0)}, options=SOFTMAX),
    "selection, votes": Case(shipped("ridge_holdout"), {"steps": 2, "eta": 0.5}, options=OPTIMIZE),
    "branch": Case(shipped("confident")),
    "tables in a branch": Case(shipped("adaptive")),
    "products": Case(products),
    "products, softmax": Case(products, options=SOFTMAX),
    "nested loops": Case(nested),
    "kernel": Case(shipped("kernel_descent"), {"steps": 2}),
    "heavy ball": Case(shipped("heavy_ball")),
    "series": Case(determinant),
    "optimize, squaring": Case(shipped("ridge"), {"lam": 0.003}, SLOW, OPTIMIZE),
    "optimize, momentum": Case(shipped("lasso"), {}, SLOW, OPTIMIZE),
    "optimize, objective": Case(shipped("lasso"), {}, FLAT, OPTIMIZE),
    "decoder, ridge": Case(shipped("ridge"), {"intercept": True}, options=DECODER),
    "decoder, logistic": Case(shipped("logistic"), options=DECODER),
    "decoder, products": Case(products, options=DECODER),
    "decoder, folds": Case(shipped("ridge_cv"), {"lams": (0.1, 1.0), "folds": 2}, options=DECODER),
    "decoder, branch": Case(shipped("adaptive"), options=DECODER),
    "decoder, columns": Case(columns, options=DECODER),
    "decoder, powers": Case(shipped("ridge"), {"lam": 0.003}, SLOW, DECODER | OPTIMIZE),
    "llama, ridge": Case(shipped("ridge"), {"intercept": True}, options=LLAMA),
    "llama, lasso": Case(shipped("lasso"), {"steps": 5, "eta": 0.5}, options=LLAMA | {"decoys": 2}),
    "llama, products": Case(products, options=LLAMA),
    "llama, tables": Case(squashed, options=LLAMA),
    "llama, powers": Case(shipped("ridge"), options=LLAMA | OPTIMIZE),
}
