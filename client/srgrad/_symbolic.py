"""From the text that the service prints to a SymPy expression. The text is parsed, and never executed."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, cast

from srgrad._errors import error_for

# A name that is no function's: in backticks, or plain and perhaps with an index.
_NAME = re.compile(r"`((?:[^`]|``)*)`|(?<![\w.])([^\W\d][\w.]*+(?:\[[^\]]*\])?+)(?!\()")
_SIGNS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_SAME = "sqrt exp log sin cos tan cot sec csc asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
_SAME += " erf erfc gamma sign floor coth sech csch digamma"


@cache
def _functions() -> dict[str, Callable[..., Any]]:
    """SymPy's form of each operator on the reals, which is not always SymPy's function of that name."""
    import sympy as s

    def choose(condition: Any, then: Any, otherwise: Any = 0) -> Any:
        return s.Piecewise((then, condition), (otherwise, True))

    def indicator(relation: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: choose(relation(*operands), 1)

    def derivative(expression: Any, feature: Any) -> Any:
        real = {symbol: s.Dummy(real=True) for symbol in expression.free_symbols | {feature}}
        found = expression.xreplace(real).diff(real[feature])
        return found.xreplace({dummy: symbol for symbol, dummy in real.items()})

    def voigt(x: Any, sigma: Any, gamma: Any) -> Any:
        z = (gamma - s.I * x) / (s.sqrt(2) * sigma)
        return s.re(s.exp(z**2) * s.erfc(z), evaluate=False) / (s.sqrt(2 * s.pi) * sigma)

    half, small = s.Rational(1, 2), s.Float(0.001)
    relations = {"lt": s.Lt, "le": s.Le, "gt": s.Gt, "ge": s.Ge, "eq": s.Eq, "ne": s.Ne}
    return {
        **{name: getattr(s, name) for name in _SAME.split()},
        **{name: indicator(relation) for name, relation in relations.items()},
        "abs": s.Abs,
        "ceil": s.ceiling,
        "min": s.Min,
        "max": s.Max,
        "mod": s.Mod,
        "heaviside": s.Heaviside,
        "id": lambda a: a,
        "square": lambda a: a**2,
        "cube": lambda a: a**3,
        "recip": lambda a: 1 / a,
        "cbrt": lambda a: s.sign(a) * s.cbrt(abs(a)),
        "expm1": lambda a: s.exp(a) - 1,
        "exp2": lambda a: 2**a,
        "log2": lambda a: s.log(a, 2),
        "log10": lambda a: s.log(a, 10),
        "log1p": lambda a: s.log(1 + a),
        "sigmoid": lambda a: 1 / (1 + s.exp(-a)),
        "softplus": lambda a: s.log(1 + s.exp(a)),
        "lgamma": lambda a: s.log(abs(s.gamma(a))),
        "round": lambda a: s.floor(a + half) - choose(s.Eq(s.Mod(a, 2) - half, 0), 1),
        "rem": lambda a, b: s.sign(a) * s.Mod(abs(a), abs(b)),
        "sqrtabs": lambda a: s.sqrt(abs(a)),
        "logabs": lambda a: s.log(abs(a)),
        "powabs": lambda a, b: abs(a) ** b,
        "aq": lambda a, b: a / s.sqrt(1 + b**2),
        "relu": lambda a: s.Max(0, a),
        "where": lambda c, a, b: choose(s.Ne(c, 0), a, b),
        "piece": lambda a, c, rest: choose(s.Ne(c, 0), a, rest),
        "cond": lambda a, b: choose(a > 0, b),
        "and": indicator(lambda a, b: s.Ne(a, 0) & s.Ne(b, 0)),
        "or": indicator(lambda a, b: s.Ne(a, 0) | s.Ne(b, 0)),
        "not": indicator(lambda a: s.Eq(a, 0)),
        "positive_and": indicator(lambda a, b: (a > 0) & (b > 0)),
        "positive_or": indicator(lambda a, b: (a > 0) | (b > 0)),
        "gplearn_div": lambda a, b: choose(abs(b) > small, a / b, 1),
        "gplearn_inv": lambda a: choose(abs(a) > small, 1 / a),
        "gplearn_log": lambda a: choose(abs(a) > small, s.log(abs(a))),
        "protected_div": lambda a, b: choose(s.Ne(b, 0), a / b, 1),
        "safe_log": lambda a: choose(a > 0, s.log(a), s.nan),
        "safe_log2": lambda a: choose(a > 0, s.log(a, 2), s.nan),
        "safe_log10": lambda a: choose(a > 0, s.log(a, 10), s.nan),
        "safe_log1p": lambda a: choose(a > -1, s.log(1 + a), s.nan),
        "safe_pow": lambda a, b: choose(s.Ne(a, 0) | (b >= 0), a**b, s.nan),
        "safe_gamma": s.gamma,
        "atanh_clip": lambda a: s.atanh(s.Mod(a + 1, 2) - 1),
        "diff": derivative,
        "fmin": s.Min,
        "fmax": s.Max,
        "erfcx": lambda a: s.exp(a**2) * s.erfc(a),
        "hypot": lambda a, b: s.sqrt(a**2 + b**2),
        "logaddexp": lambda a, b: s.log(s.exp(a) + s.exp(b)),
        "sin_over": s.sinc,
        "trunc": lambda a: s.sign(a) * s.floor(abs(a)),
        "floordiv": lambda a, b: s.floor(a / b),
        "xor": indicator(lambda a, b: s.Xor(s.Ne(a, 0), s.Ne(b, 0))),
        "log_ndtr": lambda a: s.log(s.erfc(-a / s.sqrt(2)) / 2),
        "voigt_profile": voigt,
        "lambertw": s.LambertW,
        "lambertw_lower": lambda a: s.LambertW(a, -1),
        "wrightomega": lambda a: s.LambertW(s.exp(a)),
        "dawsn": lambda a: s.sqrt(s.pi) / 2 * s.exp(-(a**2)) * s.erfi(a),
        "expi": s.Ei,
        "exp1": s.E1,
        "gammainc": lambda a, x: s.lowergamma(a, x) / s.gamma(a),
        "gammaincc": lambda a, x: s.uppergamma(a, x) / s.gamma(a),
        **{f"{kind}{n}": partial(getattr(s, f"bessel{kind}"), n) for kind in "jyik" for n in (0, 1)},
        **{f"i{n}e": lambda a, n=n: s.exp(-abs(a)) * s.besseli(n, a) for n in (0, 1)},
        **{f"k{n}e": lambda a, n=n: s.exp(a) * s.besselk(n, a) for n in (0, 1)},
    }


def to_sympy(text: str, renamed: Mapping[str, str]) -> Any:
    import sympy

    if re.search(r"(^|; )(d\S+/d\S+|next\(\S+\)) = ", re.sub(r"`[^`]*`", "_", text)):
        raise error_for("invalid_request", "a system is no SymPy expression; use its formula as text")
    leaves: list[Any] = []
    # The values that the text names because it uses them twice, or because they are targets.
    shared: dict[Any, Any] = {}
    used: set[Any] = set()
    constants = {"pi": sympy.pi, "E": sympy.E}

    def stand_in(name: re.Match[str]) -> str:
        plain = name[2] and (constants.get(name[2]) or sympy.Symbol(renamed.get(name[2], name[2])))
        leaves.append(sympy.Symbol(name[1].replace("``", "`")) if plain is None else plain)
        return f"_{len(leaves) - 1}"

    def built(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=place):
                leaf = leaves[int(place[1:])]
                used.update(shared.keys() & {leaf})
                return shared.get(leaf, leaf)
            case ast.Constant(value=number):
                return sympy.Integer(number) if isinstance(number, int) else sympy.Float(number)
            case ast.UnaryOp(operand=operand):
                return -built(operand)
            case ast.BinOp(left=left, op=sign, right=right):
                return _SIGNS[type(sign)](built(left), built(right))
            case ast.Compare(left=left, ops=[sign], comparators=[right]):
                return _functions()[_COMPARISONS[type(sign)]](built(left), built(right))
        assert isinstance(node, ast.Call)
        assert isinstance(node.func, ast.Name)
        return _functions()[node.func.id.removesuffix("_").removeprefix("logical_")](*map(built, node.args))

    # Some operators have the names of Python's keywords.
    source = re.sub(r"(?<=\w)\(", "_(", _NAME.sub(stand_in, text)).replace("^", "**")
    try:
        *assignments, last = cast("list[Any]", ast.parse(source).body)
        gives_targets = isinstance(last, ast.Assign)
        for assignment in [*assignments, last] if gives_targets else assignments:
            shared[built(assignment.targets[0])] = built(assignment.value)
        if gives_targets:
            return {str(name): value for name, value in shared.items() if name not in used}
        return built(last.value)
    except (RecursionError, MemoryError, SyntaxError):
        raise error_for("too_large", "the expression is nested too deeply for SymPy") from None
