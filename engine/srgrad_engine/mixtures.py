"""The bounds that keep a mixture of densities a density. Outside them its likelihood has no maximum."""

import math
from functools import lru_cache

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.operators.terms import CONST, PARAM, Term
from srgrad_engine.parsing.sharing import terms_of


def _leaves_under(term: Term, heads: tuple[str, ...]) -> set[Term]:
    """The terms of a sum, or the factors of a product."""
    seen, waiting = set[Term](), [term]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += node.operands * (node.head in heads)
    return {node for node in seen if node.head not in heads}


def _shares_in(rest: Term) -> set[int]:
    """The parameters p, q, ... if a term is 1 - p - q ... or 1 - (p + q ...)."""
    shares = set[Term]()
    while rest.head == "sub":
        shares |= _leaves_under(rest.operands[1], ("add",))
        rest = rest.operands[0]
    whole = rest.head == CONST and rest.payload == 1
    whole &= all(share.head == PARAM for share in shares)
    return {int(share.payload) for share in shares if whole}


@lru_cache(16)
def highest_in_a_mixture(postfix: bytes) -> dict[int, float]:
    """The upper bound of each parameter that may not be negative, if a tree is p·f + (1 - p)·g or the like.

    Those are the shares, and what multiplies or divides a whole component, as a width does.
    """
    components = _leaves_under(terms_of(Tree(postfix, 0, 0).tape)[-1], ("add",))
    factors = {factor for component in components for factor in _leaves_under(component, ("mul", "div"))}
    shares = {share for factor in factors for share in _shares_in(factor)}
    bare = {int(factor.payload) for factor in factors if factor.head == PARAM}
    return {
        index: 1 if index in shares else math.inf for index in bare if shares & bare and len(components) > 1
    }
