"""What other tools mean by their text, as data for the one parser."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES
from srgrad_engine.operators.terms import Term
from srgrad_engine.parsing import macros, r_functions

# Other spellings of the table's names. Function names are read without regard to case or module.
# fmt: off
_ALIASES = {
    "plus": "add", "subtract": "sub", "minus": "sub", "mult": "mul", "multiply": "mul",
    "truediv": "div", "divide": "div", "true_divide": "div", "power": "pow", "powerabs": "powabs",
    "float_power": "pow",
    "negative": "neg", "positive": "id", "identity": "id", "float64": "id",
    "absolute": "abs", "fabs": "abs",
    "reciprocal": "recip", "inv": "recip", "ln": "log", "sqrt_abs": "sqrtabs", "abs2": "square",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh",
    "expit": "sigmoid", "logistic": "sigmoid", "loggamma": "lgamma", "gammaln": "lgamma",
    "ceiling": "ceil", "rint": "round", "remainder": "mod", "fmod": "rem",
    "minimum": "min", "maximum": "max", "floor_divide": "floordiv", "fix": "trunc",
    "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    "equal": "eq", "not_equal": "ne",
    "logical_and": "and", "logical_or": "or", "logical_not": "not", "logical_xor": "xor",
    "and_": "and", "or_": "or", "not_": "not",
    "psi": "digamma", "dawson": "dawsn", "ei": "expi", "log_abs": "logabs", "pow_abs": "powabs",
    "ifelse": "where", "if_then_else": "where",
}
_MODULES = {
    "np": "numpy", "numpy": "numpy", "jnp": "numpy", "jax": "numpy", "torch": "numpy",
    "sp": "sympy", "sympy": "sympy",
    "math": "math", "builtins": "builtins", "operator": "operator", "scipy": "scipy", "special": "scipy",
}

# Precedence, loosest first. Python's has no level that is named LOOSE or MODULO.
(
    LOOSE_OR, _LOOSE_AND, _LOOSE_NOT, COMPARISON, _OR, _AND, SUM, PRODUCT, _MODULO, SIGN, POWER, ATOM,
) = range(1, 13)
_ARITHMETIC = {
    "<": (COMPARISON, "lt"), "<=": (COMPARISON, "le"), ">": (COMPARISON, "gt"), ">=": (COMPARISON, "ge"),
    "==": (COMPARISON, "eq"), "!=": (COMPARISON, "ne"),
    "+": (SUM, "add"), "-": (SUM, "sub"), "*": (PRODUCT, "mul"), "/": (PRODUCT, "div"), "^": (POWER, "pow"),
}
INFIX = _ARITHMETIC | {"|": (_OR, "or"), "&": (_AND, "and"), "%": (PRODUCT, "mod"), "**": (POWER, "pow")}
_LOOSE_LOGIC = {"|": (LOOSE_OR, "or"), "&": (_LOOSE_AND, "and")}
# Signs that nobody types, which `rewrites` put for what the tokenizer has no token for.
_BESIDE, _FLOOR_DIVISION, _TIGHT_DIVISION = "⨯", "⫽", "⧸"
# fmt: on

# These take any number of operands from two up, grouped to the left.
VARIADIC = frozenset(CODES[name] for name in ("add", "mul", "min", "max", "and", "or", "xor", "fmin", "fmax"))


class Chain(IntEnum):
    """Whether an infix sign may follow one of its own precedence: UNSIGNED if its operand has no sign."""

    FREELY, UNSIGNED, NEVER = range(3)


class Infix(NamedTuple):
    """A sign between operands. It first `completes` the operators of that precedence or more."""

    completes: int
    precedence: int
    code: int
    chain: Chain
    may_be_xor: bool


NO_INFIX = Infix(0, 0, 0, Chain.FREELY, False)


@dataclass(frozen=True)
class Dialect:
    """How one tool writes expressions."""

    # The spelling of positions: `x` and 0 for x0.
    variable: str = "x"
    first: int = 0
    # The operators that its own names and signs stand for.
    meanings: Mapping[str, str] = field(default_factory=dict)
    # Functions of its own. One that is also in `hidden` takes the place of the operator of its name.
    functions_in_python: Mapping[str, macros.Macro] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()
    constants: dict[str, float] = field(default_factory=dict)
    # The names of theta, each with its first index.
    arrays: Mapping[str, int] = field(default_factory=lambda: {"t": 0, "theta": 0, "params": 0, "p": 0})
    signs: Mapping[str, tuple[int, str]] = field(default_factory=lambda: INFIX)
    # The precedence of each sign before an operand, and the same directly after a power.
    prefixes: Mapping[str, tuple[int, int]] = field(
        default_factory=lambda: dict.fromkeys("-+~", (SIGN, SIGN))
    )
    chains: Mapping[str, Chain] = field(default_factory=dict)
    negative_literals: bool = False
    power_groups_left: bool = False
    # Patterns and their replacements, which bring rarer syntax to a form that the grammar has.
    rewrites: tuple[tuple[str, str], ...] = ()
    # Arguments may have names, as in R.
    named_arguments: bool = False
    # People write it, and not a search tool.
    by_hand: bool = False
    # It is SymPy's and NumPy's: a text may be a program, and ^ between conditions is xor.
    python: bool = False

    @cached_property
    def functions(self) -> dict[str, int]:
        names = {operator.name: operator.name for operator in BY_CODE.values() if operator.public}
        names |= {alias: self.meanings.get(name, name) for alias, name in _ALIASES.items()} | {
            **self.meanings
        }
        unread = INFIX.keys() | self.hidden
        return {spelling: CODES[name] for spelling, name in names.items() if spelling not in unread}

    @cached_property
    def infix(self) -> dict[str, Infix]:
        table = {}
        for sign, (precedence, name) in self.signs.items():
            groups_right = precedence == POWER and not self.power_groups_left
            chain = Chain.NEVER if precedence == COMPARISON else self.chains.get(sign, Chain.FREELY)
            code = CODES[self.meanings.get(sign, name)]
            table[sign] = Infix(
                precedence + groups_right, precedence, code, chain, self.python and sign == "^"
            )
        return table

    def function(self, spelling: str) -> int | None:
        # It rounds the quotient to the nearest integer, where NumPy's function of that name rounds down.
        if spelling == "math.remainder":
            return None
        return self.functions.get(without_module(spelling).lower())

    def is_variadic(self, spelling: str) -> bool:
        """Whether a function takes any number of operands. NumPy's take a further one for the result."""
        return self.function(spelling) in VARIADIC and module_of(spelling) != "numpy"

    def macro(self, spelling: str) -> macros.Macro | None:
        if self.named_arguments and r_functions.NAMED in spelling:
            plain, *names = spelling.split(r_functions.NAMED)
            code = self.function(plain)
            of_an_operator = None if code is None else lambda x: Term(BY_CODE[code].name, (x,))
            own = self.macro(plain) or (of_an_operator if ARITIES[code or 0] == 1 else None)
            return own and r_functions.with_names(plain, own, names)
        name = without_module(spelling).lower()
        in_its_module = f"{module_of(spelling)}.{name}"
        if in_its_module in macros.COMMON:
            return macros.COMMON[in_its_module]
        return self.functions_in_python.get(name) or macros.COMMON.get(name)


def module_of(name: str) -> str | None:
    """The library whose function or constant a dotted name is. NumPy's samplers are not its functions."""
    return _MODULES.get(name.partition(".")[0]) if "." in name and ".random." not in name else None


def without_module(name: str) -> str:
    return name.rpartition(".")[2] if module_of(name) else name


# fmt: off
_NUMBER = r"(?<![\w.])(?>[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEf][-+]?[0-9]+)?+"
_ELEMENT_WISE = r"\.(?=[*/^])", ""
_COMMENT = r"#.*", ""
_DOUBLED = r"&(?=&)|\|(?=\|)", ""
_FROM_ONE = dict.fromkeys(("t", "theta", "params", "p", "par", "beta", "b"), 1)
_SYMBOLIC_REGRESSION_JL = Dialect(
    meanings={
        "^": "safe_pow", "**": "safe_pow", "pow": "safe_pow", "%": "rem", "gamma": "safe_gamma",
        "log": "safe_log", "log2": "safe_log2", "log10": "safe_log10", "log1p": "safe_log1p",
        "safe_sqrt": "sqrt", "safe_asin": "asin", "safe_acos": "acos",
        "safe_acosh": "acosh", "safe_atanh": "atanh",
        "logical_and": "positive_and", "logical_or": "positive_or",
    },
    functions_in_python=macros.JULIA,
    constants={"true": 1, "false": 0},
    arrays={"t": 0, "theta": 0, "params": 0, "p": 1},
    # A number before a name or a bracket multiplies it as a power would bind: 1/2x^2 is 1/(2*(x^2)).
    signs=INFIX | {_BESIDE: (POWER, "mul")},
    negative_literals=True,
    rewrites=(
        _COMMENT, (r"\A\s*@\.", ""), (rf"(?P<number>{_NUMBER})(?=[^\W\d]|\()", rf"\g<number>{_BESIDE}"),
        (r"(?<![0-9])\.(?=[-+(])", ""), _ELEMENT_WISE,
    ),
)
DIALECTS: dict[str | None, Dialect] = {
    None: Dialect(rewrites=(_COMMENT,), by_hand=True, python=True),
    # Its printer for Python leaves the brackets out of a power of a power, whichever way that groups.
    "srtree": Dialect(negative_literals=True, power_groups_left=True, chains={"**": Chain.NEVER}),
    "operon": Dialect("X", 1),
    "gplearn": Dialect("X", 0, {
        "div": "gplearn_div", "inv": "gplearn_inv", "log": "gplearn_log", "sqrt": "sqrtabs", "sig": "sigmoid",
    }),
    "deap": Dialect("ARG", 0, {"protecteddiv": "protected_div", "safediv": "protected_div", "lf": "sigmoid"}),
    "pysr": _SYMBOLIC_REGRESSION_JL,
    "julia": replace(_SYMBOLIC_REGRESSION_JL, first=1, negative_literals=False),
    "r": Dialect(
        first=1, by_hand=True, arrays=_FROM_ONE, constants={"TRUE": 1, "FALSE": 0},
        meanings={"pmin": "min", "pmax": "max", "i": "id", "as.numeric": "id"},
        functions_in_python=r_functions.FUNCTIONS, named_arguments=True, hidden=frozenset(("min", "max")),
        signs=INFIX | _LOOSE_LOGIC | {"%": (_MODULO, "mod"), _FLOOR_DIVISION: (_MODULO, "floordiv")},
        prefixes={"-": (SIGN, SIGN), "+": (SIGN, SIGN), "!": (_LOOSE_NOT, _LOOSE_NOT)},
        rewrites=(
            _COMMENT, _DOUBLED, ("%/%", _FLOOR_DIVISION), ("%%", "%"), (r"\A\s*~", ""),
            (rf"(?P<number>{_NUMBER})L\b", r"\g<number>"),
            (r"\[\[(?P<index>[0-9]+)\]\]", r"[\g<index>]"),
        ),
    ),
    "matlab": Dialect(
        first=1, by_hand=True, arrays=_FROM_ONE, constants={"true": 1, "false": 0, "eps": 2.0**-52},
        meanings={"min": "fmin", "max": "fmax", "times": "mul", "rdivide": "div", "double": "id",
                  "expint": "exp1"},
        functions_in_python=macros.MATLAB, hidden=frozenset(("round", "mod", "gammainc")),
        signs=_ARITHMETIC | _LOOSE_LOGIC, prefixes=dict.fromkeys("-+~", (SIGN, ATOM)),
        power_groups_left=True, chains={"^": Chain.UNSIGNED},
        rewrites=(
            (r"\.\.\..*|%.*", ""), (r"@\([\w\s,]*\)", ""), _DOUBLED, _ELEMENT_WISE, ("~=", "!="),
            (rf"\b(?P<name>{'|'.join(_FROM_ONE)})\((?P<index>\s*[0-9]+\s*)\)", r"\g<name>[\g<index>]"),
            (r"\b[xX]\((?P<index>\s*:\s*,\s*[0-9]+\s*)\)", r"x[\g<index>]"),
        ),
    ),
    "excel": Dialect(
        first=1, by_hand=True, constants={"TRUE": 1, "FALSE": 0},
        meanings={"int": "floor", "if": "where", "gammaln.precise": "lgamma"},
        functions_in_python=macros.EXCEL, hidden=frozenset(("log", "atan2", "round", "floor", "ceiling")),
        signs=_ARITHMETIC | {"=": (COMPARISON, "eq"), _TIGHT_DIVISION: (ATOM, "div")},
        prefixes=dict.fromkeys("-+", (ATOM, ATOM)), power_groups_left=True,
        rewrites=(
            (r"\A\s*=|\$", ""), ("<>", "!="), ("%", f"{_TIGHT_DIVISION}(100)"),
            (r"(?i:\bPI)\(\s*\)", "np.pi"),
            (r"(?:\b\w++)?\[@(?:\[(?P<long>[^][`]*)\]|(?P<short>[^][`]*))\]", r"`\g<long>\g<short>`"),
        ),
    ),
}
# fmt: on
