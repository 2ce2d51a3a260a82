from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfcompile.cli import options
from tfcompile.cli.output import aligned, say, say_json

if TYPE_CHECKING:
    from tfcompile.compiler.analyze import Formulas

_FIELDS = "bound", "layers", "heads", "width", "neurons", "weight_norm"


def command(
    program: options.Program,
    params: options.Params = None,
    d: options.D = None,
    n: options.N = None,
    x_norm: options.XNorm = None,
    y_abs: options.YAbs = None,
    spectrum: options.Spectrum = None,
    w_norm: options.WNorm = None,
    eps: Annotated[float | None, typer.Option(help="The tolerance; without it, sizes are in the steps L.")] = None,
    dtype: options.Dtype = "float64",
    functions: options.Functions = "mlp",
    output: Annotated[str, typer.Option(help="The output to bound.")] = "prediction",
    full: Annotated[bool, typer.Option("--full", help="Write out the rounding terms too.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print the theorem as LaTeX.")] = False,
    json: options.Json = False,
    exact: Annotated[bool, typer.Option("--exact", help="Analyze in real arithmetic, with no rounding.")] = False,
    optimize: Annotated[bool, typer.Option("--optimize", help="Analyze the loops that --optimize makes.")] = False,
    target: options.Target = "encoder",
) -> None:
    """Print a program's bound and sizes, as a theorem and as formulas.

    Assumptions that are not given stay symbols. A parameter becomes one when it is given a name: -p steps=L -p lam=lam.
    """
    import sympy

    from tfcompile.compiler.analyze import analyze
    from tfcompile.compiler.symbolic.samples import all_symbolic
    from tfcompile.ir.typeset import latex as typeset
    from tfcompile.language.tracing import is_centred

    function = options.program(program)
    values = {
        name: sympy.Symbol(value)
        if isinstance(value, str) and value.isidentifier() and not is_centred(value)
        else value
        for name, value in options.parameters(function, params).items()
    }
    assume = replace(all_symbolic(values), **options.stated(d, n, x_norm, y_abs, spectrum, w_norm))
    style: dict[str, Any] = {"dtype": dtype, "functions": functions, "exact": exact, "optimize": optimize}
    found = analyze(function, values, assume=assume, eps=eps, output=output, target=target, **style)
    text: Any = typeset if latex else str
    if json:
        say_json(
            {"claim": found.claim, "hypotheses": list(found.hypotheses)}
            | {name: text(getattr(found, name)) for name in _FIELDS}
            | {"conditions": list(map(text, found.conditions))}
            | {"steps": {str(count): text(formula) for count, formula in found.steps.items()}}
            | {"step_sizes": {str(eta): text(formula) for eta, formula in found.step_sizes.items()}}
            | {"numeric": {str(symbol): meaning for symbol, meaning in found.numeric.items()}}
            | {"parts": {str(symbol): text(formula) for symbol, formula in found.parts.items()}}
            | {"theorem": found.theorem.latex if latex else found.theorem.text}
        )
    elif latex:
        say(found.theorem.latex, *(_in_latex(found) if full else ()))
    else:
        say(found.theorem.text, "", *_in_text(found, full))


def _rows(found: "Formulas", full: bool) -> list[tuple[str, str, Any]]:
    """The formulas with rounding are long, and the theorem has them without it."""
    names = _FIELDS if full else _FIELDS[1:-1]
    rows = [(name.replace("_", " "), "≤" if name == "weight_norm" else "=", getattr(found, name)) for name in names]
    rows += [(f"{count} for eps/2", "=", formula) for count, formula in found.steps.items() if full]
    return rows + [(str(symbol), "=", formula) for symbol, formula in found.parts.items() if full]


def _in_text(found: "Formulas", full: bool) -> list[str]:
    lines = [f"claim: {found.claim}", *aligned([(name, sign, str(value)) for name, sign, value in _rows(found, full)])]
    if not full:
        return [*lines, "--full adds the bound, the weight norm and the conditions, as SymPy writes them."]
    lines += ["", "conditions", *(f"  {condition}" for condition in found.conditions)]
    numeric = [(str(symbol), meaning) for symbol, meaning in found.numeric.items() if symbol not in found.parts]
    return lines + ["", "only numeric", *aligned(numeric)] * bool(numeric)


def _in_latex(found: "Formulas") -> list[str]:
    from tfcompile.certificates.escaping import tex, tex_math, visible
    from tfcompile.ir.typeset import latex

    lines = [rf"\text{{{tex(name)}}} &{tex_math(sign)} {latex(value)}" for name, sign, value in _rows(found, True)]
    lines += [rf"\text{{if}} &\quad {latex(condition)}" for condition in found.conditions]
    numeric = (visible(f"% only numeric: {symbol}, {meaning}") for symbol, meaning in found.numeric.items())
    return ["", r"\begin{align*}", " \\\\\n".join(lines), r"\end{align*}", *numeric]
