"""Plots of scores, and of errors beside their bounds."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tfcompile.audit.convergence import Convergence
from tfcompile.errors import InputError
from tfcompile.experiments.evaluation import RATE, Score
from tfcompile.format.files import write_whole
from tfcompile.interop.plotting import label, own_settings

COLOURS = {"compiled": "#b4451f", "edited": "#c98a1b", "trained": "#1f5fa8", "baseline": "#9aa2ad"}
_FLOOR = 1e-4  # of a logarithmic axis


def ending_of(path: str | os.PathLike[str]) -> str:
    if (ending := Path(path).suffix.lower().removeprefix(".")) not in ("png", "svg", "pdf"):
        raise InputError(f"a plot's name must end in .png, .svg or .pdf, and {path} does not")
    return ending


@own_settings()
def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=ending_of(path), dpi=110)
    write_whole(path, content.getvalue())


@own_settings()
def of_scores(scores: Sequence[Score]) -> Figure:
    """A panel for each task and measure: bars, or lines against n if there are several."""
    panels: dict[tuple[str, str], list[Score]] = {}
    for score in scores:
        panels.setdefault((score.task, score.measure), []).append(score)
    curves = any(len({score.n for score in panel}) > 1 for panel in panels.values())
    height = 3.9 if curves else 1.1 + 0.27 * max(map(len, panels.values()))
    figure, grid = _grid(len(panels), height)
    for axes, ((task, measure), panel) in zip(grid, panels.items(), strict=False):
        if curves:
            _lines(axes, panel, measure)
        else:
            _bars(axes, panel, measure)
        axes.set_title(label(task) + f", n = {panel[0].n}" * (not curves), fontsize=11)
    if not curves:
        kinds = [
            Patch(color=colour, label=kind) for kind, colour in COLOURS.items() if any(s.kind == kind for s in scores)
        ]
        figure.legend(handles=kinds, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _grid(count: int, height: float) -> tuple[Figure, list[Any]]:
    columns = min(count, 2)
    figure = Figure(figsize=(5.4 * columns, height * math.ceil(count / columns) + 0.3), layout="constrained")
    grid = [figure.add_subplot(math.ceil(count / columns), columns, place + 1) for place in range(count)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
    return figure, grid


def _bars(axes: Any, panel: list[Score], measure: str) -> None:
    """One far larger than the rest is cut off, and shown by its number."""
    values = np.array([score.value for score in panel])
    shown = values[np.isfinite(values) & (values > 0)]
    top = 1.25 * shown[shown <= 3 * np.quantile(shown, 0.75, method="lower")].max() if shown.any() else 1.0
    errors = [score.standard_error if score.value < top else 0 for score in panel]
    colours, errors = [COLOURS[score.kind] for score in panel], np.nan_to_num(errors, posinf=0).tolist()
    axes.barh(range(len(panel)), np.minimum(values, top), xerr=errors, color=colours, error_kw={"linewidth": 1})
    for place, (value, error) in enumerate(zip(values, errors, strict=True)):
        side = {"ha": "left"} if value + error < 0.88 * top else {"ha": "right"}
        axes.text(min(value + error, top), place, f" {value:.3g} ", va="center", fontsize=9, **side)
    axes.set(xlabel=measure, xlim=(0, top), ylim=(len(panel) - 0.4, -0.6))
    axes.set_yticks(range(len(panel)), [label(score.method) for score in panel], fontsize=9)
    for tick, score in zip(axes.get_yticklabels(), panel, strict=True):  # a bar of no length shows no colour
        tick.set_color("black" if score.kind == "baseline" else COLOURS[score.kind])
    axes.grid(axis="x", alpha=0.25)


def _lines(axes: Any, panel: list[Score], measure: str) -> None:
    methods: dict[tuple[str, str], list[Score]] = {}
    for score in sorted(panel, key=lambda score: score.n):
        methods.setdefault((score.method, score.kind), []).append(score)
    for (_, kind), line in methods.items():
        style = {"baseline": ".-", "compiled": "D--", "edited": "^-.", "trained": "s:"}[kind]
        values, errors = np.array([(score.value, score.standard_error) for score in line]).T
        errors = np.minimum(np.nan_to_num(errors, posinf=0), 0.9 * values)
        values = values if measure == RATE else np.maximum(values, _FLOOR)
        axes.errorbar([score.n for score in line], values, errors, fmt=style, label="line", markerfacecolor="none")
    floored = measure != RATE and any(score.value < _FLOOR for score in panel)
    axes.set(xlabel="context rows", ylabel=measure + f", shown from {_FLOOR:g}" * floored)
    if measure != RATE:
        axes.set_yscale("log")
        axes.set_ylim(top=min(axes.get_ylim()[1], 10 * np.median([score.value for score in panel]) + 2))
    axes.grid(alpha=0.25)
    names = [label(method) + f" ({kind})" * (kind != "baseline") for method, kind in methods]
    legend = axes.legend(fontsize=8, ncols=1 if max(map(len, names)) > 30 else 2, framealpha=0.85, edgecolor="none")
    for text, name in zip(legend.get_texts(), names, strict=True):  # as a label, _name would be left out
        text.set_text(name)


@own_settings()
def of_depths(loops: dict[str, Convergence]) -> Figure:
    figure, grid = _grid(len(loops), 3.4)
    for axes, (title, loop) in zip(grid, loops.items(), strict=True):
        axes.plot(loop.layers, loop.bounds, ".-", color=COLOURS["compiled"], label="certified bound")
        axes.plot(loop.layers, loop.errors, ".--", color=COLOURS["trained"], label="largest measured")
        axes.set(title=label(title), xlabel="layer", ylabel=loop.measures, yscale="log")
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    return figure
