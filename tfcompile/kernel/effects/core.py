"""The error of the basic pieces: curves, products and means. `weights.meaning` gives the same pieces as functions.

Each function here takes a piece, the registers, and `anywhere`: whether the result is wanted at every token, or only at
the reference. Errors are those of exact arithmetic; `writes` adds the rounding.
"""

from dataclasses import dataclass

import sympy
from sympy import Expr

from tfcompile.errors import CheckError
from tfcompile.ir import graph as g
from tfcompile.ir.circuit import Activation, Average, HeadProduct, NeuronProduct, Read, Weight
from tfcompile.ir.constants import UNIT, ZERO, greatest
from tfcompile.ir.curve import IDENTITY, SQUARE, Curve
from tfcompile.ir.linear import single, zero
from tfcompile.kernel.analysis.smooth import Smooth
from tfcompile.kernel.effects.machine import Machine, Spread, terms_in
from tfcompile.kernel.logic import ENCLOSED, TENSORS, Bound, Interval, above, around_zero, below, lemmas
from tfcompile.kernel.weights.roundings import neuron_depth, relu_head_depth, score_depth


@dataclass(frozen=True)
class Effect:
    """A piece computes `form` within `error`, as a sum of up to `terms` terms in each channel.

    Before any cancellation the terms have the size `magnitude`, and each has passed through `depth` roundings.
    """

    form: g.Form
    error: Bound
    spread: Spread  # it means something only for a shared value
    magnitude: Bound
    depth: Expr | int
    terms: Expr | int
    exact: bool = False  # an empty register receives it without rounding
    diluted: bool = False  # the form is one `Diluted`, and the error and the terms shrink with its share
    ramps: Bound | None = None  # of a curve: Σ|weight| over the ReLUs of its heavier side


@dataclass(frozen=True)
class _Ramps:
    """A curve as built: its error in one coordinate; its terms weigh at most weight · |argument| + offset."""

    approximation: Bound
    weight: Bound
    offset: Bound
    count: Expr


def _ramps(machine: Machine, curve: Curve, function: Smooth, domain: Interval, site: str) -> _Ramps:
    derivation = machine.derivation
    sides = [[(knot, abs(weight)) for s, knot, weight in curve.ramps if s == side] for side in (1, -1)]
    weight = greatest(*(sum((w for _, w in side), ZERO) for side in sides))
    offset = greatest(*(sum((k * w for k, w in side), ZERO) for side in sides))
    approximation, count = derivation.zero, sympy.Integer(len(curve.ramps))
    if curve.smooth != 0:
        low, high = below(domain.low), above(domain.high)
        table, about = machine.tables(site, function, low, high), f"the table for {site}"
        meaning = f"the error of {about}, for arguments from {low:.4g} to {high:.4g}"
        tangents = " (straightened outside {:.4g} to {:.4g})".format(*function.window) if function.window else ""
        approximation = derivation.define("eps_approx", table.error, meaning + tangents)
        derivation.sites[approximation.constant] = site
        count += table.count
        weight += derivation.define("W", table.weight, f"the total weight on one side of {about}").constant
        offset += derivation.define("O", table.offset, f"the total offset on one side of {about}").constant
    return _Ramps(approximation, derivation.constant(weight), derivation.constant(offset), count)


def _through(machine: Machine, curve: Curve | None, inside: Effect, site: str) -> Effect:
    """A curve of each coordinate of a value that is still in the middle of a head or a neuron."""
    if curve is None:
        return inside
    derivation, ranges, setting = machine.derivation, machine.ranges, machine.setting
    node = g.Map(curve, inside.form)
    name = setting.printer.name(node)
    with ranges.setting.blame(node):
        domain = _computed_span(machine, inside.form, inside.error)
        slope, built = ranges.lipschitz(node, domain), _ramps(machine, curve, ranges.smooth(node), domain, site)
    approximation = setting.coordinates(node.width, built.approximation, f"the approximation in {name}")
    offset = setting.coordinates(node.width, built.offset, f"the offsets in {name}")
    sizes = slope, inside.error, approximation
    return Effect(
        single(node),
        derivation.apply(lemmas.CURVE_ERROR, *sizes, about=f"the error of {name}", by=ENCLOSED),
        machine.spread_sum([(slope, inside.spread), (derivation.unit, machine.spread_from(approximation, name))], name),
        derivation.weighted([(built.weight, inside.magnitude), (derivation.unit, offset)], f"the terms of {name}"),
        inside.depth,
        built.count,
        ramps=built.weight,
    )


def product_error(machine: Machine, sizes: tuple[Bound, Bound], errors: tuple[Bound, Bound], node: g.Node) -> Bound:
    """Of a product whose factors have these exact sizes and errors."""
    about = f"the error of {machine.setting.printer.name(node)}"
    return machine.derivation.apply(lemmas.PRODUCT_ERROR, *sizes, *errors, about=about, by=TENSORS)


def _pair(
    machine: Machine, left: Read, right: Read, inner: bool, anywhere: tuple[bool, bool], rows: g.Rows | None = None
) -> tuple[g.Node, Bound]:
    """With `rows`, the left side is read at each of them, and the right side at the attending token."""
    forms = machine.form(left), machine.form(right)
    node: g.Node = (g.Inner if inner else g.Product)(*forms)
    if rows is not None and right.per_row:
        node = g.Pairing(rows, forms[1], forms[0])
    sizes = machine.ranges.size(forms[0]), machine.ranges.size(forms[1])
    errors = machine.error(left, anywhere[0]), machine.error(right, anywhere[1])
    return node, product_error(machine, sizes, errors, node)


def _shared(read: Read, unless: bool = False) -> None:
    if read.per_row and not unless:
        raise CheckError("a piece reads a per-row register where it needs a shared one")


def activation(piece: Activation, machine: Machine, anywhere: bool) -> Effect:
    """A K-Lipschitz curve, built within ε, at an argument that errs by e, errs by K·e + ε. A copy errs by e."""
    read = piece.argument
    _shared(read, unless=anywhere)
    error, magnitude = machine.error(read, anywhere), machine.magnitude(read, anywhere)
    depth = neuron_depth(terms_in(read))
    copy = Effect(machine.form(read), error, machine.spread(read), magnitude, depth, len(IDENTITY.ramps))
    return _through(machine, piece.curve, copy, piece.site)


def head_product(piece: HeadProduct, machine: Machine, anywhere: bool) -> Effect:
    """Two heads give relu(a)·b − relu(−a)·b, which is a·b. It errs only by what its factors do."""
    local, shared = piece.sides
    _shared(shared)
    _shared(local, unless=anywhere)
    places = (True, anywhere) if piece.right.per_row else (anywhere, True)
    node, error = _pair(machine, piece.left, piece.right, piece.inner, places)
    name, other = machine.setting.printer.name(node), machine.magnitude(shared, True)
    own = machine.magnitude(local, anywhere)
    magnitude = machine.derivation.apply(lemmas.PRODUCT, own, other, about=f"the terms of {name}")
    rank, terms = machine.setting.count(local.width) if piece.inner else UNIT, max(terms_in(shared), 1)
    depth = relu_head_depth(machine.setting.n.constant, score_depth(terms_in(local), terms, rank), terms)
    spread = machine.spread_sum([(other, machine.spread(local))], name)
    return Effect(single(node), error, spread, magnitude, depth, 2)


def neuron_product(piece: NeuronProduct, machine: Machine, anywhere: bool) -> Effect:
    """a·b = ((a + b)² − (a − b)²)/4. Squares that are built within ε add ε/2 to the factors' errors."""
    if not anywhere:
        raise CheckError("a product of per-row values is written to a shared register")
    derivation, setting, width = machine.derivation, machine.setting, piece.right.width
    node, inherited = _pair(machine, piece.left, piece.right, piece.inner, (True, True))
    name, half = setting.printer.name(node), derivation.constant(sympy.S.Half)
    left, right = (_computed_span(machine, machine.form(read), machine.error(read, True)) for read in piece.reads)
    with machine.setting.blame(node):
        built = _ramps(machine, SQUARE, Smooth(SQUARE.smooth), (left + right) | (left + -right), piece.site)

    def whole(each: Bound, about: str, repeated: bool = True) -> Bound:
        norm = setting.coordinates(width, each, about) if repeated else each
        return setting.coordinates(width, norm, about) if piece.inner else norm

    about = f"the terms of {name}"
    sizes = [whole(machine.magnitude(read, True), about, read.width < width) for read in piece.reads]
    magnitude = derivation.weighted(
        [*((built.weight, s) for s in sizes), (derivation.unit, whole(built.offset, about))], about
    )
    approximation = whole(built.approximation, f"the approximation in {name}")
    return Effect(
        single(node),
        derivation.weighted([(derivation.unit, inherited), (half, approximation)], f"the error of {name}"),
        machine.no_spread,
        derivation.times(half, magnitude, about),
        neuron_depth(terms_in(piece.left) + terms_in(piece.right)),
        2 * built.count * (setting.count(width) if piece.inner else 1),
    )


def _computed_span(machine: Machine, form: g.Form, error: Bound) -> Interval:
    return machine.ranges.of(form).span + around_zero(error.value)


def score(machine: Machine, weight: Weight, rows: g.Rows | None, anywhere: bool, name: str) -> Effect:
    """The score of one weight's heads, with `magnitude` a root mean square over any rows; and its mask's demand."""
    derivation, setting, unit = machine.derivation, machine.setting, machine.derivation.unit
    form, errors, spreads = machine.form(weight.offset), [(unit, machine.error(weight.offset, True))], []
    peaks, magnitudes = ([(unit, machine.magnitude(weight.offset, True, over))] for over in (None, rows))
    for c, row, shared in weight.products:
        _shared(shared, unless=anywhere)
        node, error = _pair(machine, row, shared, True, (True, anywhere), rows)
        form, gain, about = form + single(node).times(c), setting.gain(c), f"the terms of {setting.printer.name(node)}"
        errors.append((gain, error))
        spreads.append((derivation.times(gain, machine.magnitude(row, True), about), machine.spread(shared)))
        for terms, over in ((peaks, None), (magnitudes, rows)):
            sizes = machine.magnitude(row, True, over), machine.magnitude(shared, anywhere)
            terms.append((gain, derivation.apply(lemmas.PRODUCT, *sizes, about=about)))
    rank = sum((setting.count(row.width) for _, row, _ in weight.products), sympy.Integer(3))  # offset, knot, mask
    depth = score_depth(
        max((1, *(terms_in(shared) for _, _, shared in weight.products))),
        max((1, terms_in(weight.offset), *(terms_in(row) for _, row, _ in weight.products))),
        rank,
    )
    if weight.curve is not None and weight.curve.smooth != 0:
        peaks.append((unit, unit))  # the score of the head that carries the table's constant
    about = f"the scores in {name}"
    purpose = f"the mask silences every token outside the rows of {name}"
    if rows is not None and machine.is_partial(rows):
        more = terms_in(weight.offset) + 1 + setting.n.constant if setting.target.causal else 0  # see `causal._split`
        machine.mask(weight.site, derivation.weighted(peaks, about), depth + more, about, purpose)
    error, magnitude = derivation.weighted(errors, f"the error of {about}"), derivation.weighted(magnitudes, about)
    return Effect(form, error, machine.spread_sum(spreads, about), magnitude, depth, 2)


def average(piece: Average, machine: Machine, anywhere: bool) -> Effect:
    """The mean over the rows of weight·value errs by the product rule, with root mean squares as sizes."""
    derivation, setting = machine.derivation, machine.setting
    if not piece.weights:
        raise CheckError("a mean has no weights")
    value, name = machine.form(piece.value), f"the mean of {machine.text(piece.value)}"
    weight, parts = zero(piece.weights[0].offset.width), []
    for part in piece.weights:
        found = _through(machine, part.curve, score(machine, part, piece.rows, anywhere, name), part.site)
        weight = weight + found.form.times(part.scale)
        parts.append((setting.gain(part.scale), found))
    attends = any(query.per_row for part in piece.weights for _, _, query in part.products)
    node = g.Attend(piece.rows, weight, value) if attends else g.Mean(piece.rows, weight, value)
    name, values = setting.printer.name(node), machine.magnitude(piece.value, True, piece.rows)
    weight_error = derivation.weighted(((c, part.error) for c, part in parts), f"the error of the weights in {name}")
    weights = derivation.weighted(((c, part.magnitude) for c, part in parts), f"the terms of the weights in {name}")
    errors = weight_error, machine.rms_error(piece.value, piece.rows)
    return Effect(
        single(node),
        product_error(machine, machine.ranges.factor_sizes(node), errors, node),
        machine.spread_sum([(values, machine.spread_sum(((c, part.spread) for c, part in parts), name))], name),
        derivation.apply(lemmas.MEAN, weights, values, about=f"the terms of {name}", by=TENSORS),
        relu_head_depth(setting.n.constant, greatest(*(part.depth for _, part in parts)), terms_in(piece.value)),
        sum((part.terms for _, part in parts), ZERO),
    )
