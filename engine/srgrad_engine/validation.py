"""From items as they were asked for to a batch that kernels can trust. A bad item harms no other."""

import math
import struct
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from srgrad_engine.arrays import Ragged
from srgrad_engine.backends.dynamics import Integration
from srgrad_engine.compiler.systems import is_system
from srgrad_engine.compiler.tree import DERIVATIVE_COST, MOST_COST_WITH_DERIVATIVES, PARAMETERS, Tree
from srgrad_engine.data.choices import RowChoice, RowRequest, choose, for_targets, rows_left
from srgrad_engine.data.spread import DENSE_ENTRIES, Spread
from srgrad_engine.deadline import Deadline
from srgrad_engine.derived import require_derivable
from srgrad_engine.errors import InvalidRequest, InvalidTheta, Refusal, TooLarge
from srgrad_engine.limits import OPEN, Box, Entries, ForEach, Prior, box_of
from srgrad_engine.losses.loss import Loss
from srgrad_engine.operators.table import DIFF
from srgrad_engine.theta import Layout

# Of models with parameters for each label: the entries of all a request's thetas, the floats that one item's
# cells may hold, and the entries outside the largest category, whose matrix is dense.
_MOST_ENTRIES, _MOST_WORDS, _WIDEST_BORDER = 10_000_000, 1 << 26, 2000
# The numbers that a system's outputs, derivatives and columns may hold.
_MOST_INTEGRATED = 1 << 23


class Scope(NamedTuple):
    """The fields that a request gives for all its items, and that an item may give for itself."""

    rows: RowRequest | None = None
    validation_rows: RowRequest | None = None
    bounds: ForEach[Sequence[float | None]] | None = None
    fixed: Sequence[int | str] | None = None
    priors: ForEach[Prior] | None = None
    parameters: Sequence[str] | None = None
    scaled_by: Sequence[float] | None = None

    @property
    def limited(self) -> bool:
        return self.bounds is not None or self.priors is not None or bool(self.fixed)


class Items(NamedTuple):
    """A request's items as columns, not yet checked. `own` has the scopes of those that have one, by place.

    `rows` is the length of the dataset, and `most_parameters` the limit on that of a theta as written.
    `label_counts` is by category. Each model gives so many `outputs` on a row. `derived` are functions of
    theta that are wanted for every item, by name.
    """

    trees: Sequence[Tree | Refusal]
    thetas: Ragged | Sequence[Sequence[float | None] | None]
    own: Mapping[int, Scope]
    shared: Scope
    rows: int
    most_parameters: int
    label_counts: Sequence[int] = ()
    outputs: int = 1
    integration: Integration = Integration()
    derived: Mapping[str, Tree] = {}
    deadline: Deadline | None = None

    def labelled_entries(self, past: float) -> int:
        """How many entries the thetas with labels have in all, or 0 if that cannot be `past` so many."""
        trees = [tree for tree in self.trees if type(tree) is Tree] if self.label_counts else []
        if sum(tree.parameters for tree in trees) * max(self.label_counts, default=0) <= past:
            return 0
        total = 0
        for tree, copies in Counter(trees).items():
            with suppress(Refusal):
                spread = tree.spread_over(self.label_counts).spread
                total += copies * sum(spread.counts) if spread else 0
        return total


class Split(NamedTuple):
    """The rows that an item runs on, and those that a fit is then validated on."""

    rows: RowChoice
    held_out: RowChoice | None


@dataclass(slots=True)
class Batch:
    """The items that are sound, in order, and by their `places` in the request the `refusals` of the rest.

    The other mappings are by position among the sound items, and hold only those that have such a thing:
    a split other than the shared one, bounds, or entries of theta whose start was not given.
    `cells` is the most combinations of labels that the items meet, all told. `systems` counts the items that
    are, and `integration` is theirs.
    """

    split: Split
    thetas: Ragged = field(init=False)
    cells: int = 0
    systems: int = 0
    integration: Integration | None = None
    has_priors: bool = False
    places: list[int] = field(default_factory=list)
    trees: list[Tree] = field(default_factory=list)
    splits: dict[int, Split] = field(default_factory=dict)
    boxes: dict[int, Box] = field(default_factory=dict)
    guessed: dict[int, list[int]] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)


def validate(
    items: Items,
    loss: Loss | None,
    guess: bool = False,
    scale: bool = False,
    matrices: bool = False,
    dense_for: str = "",
) -> Batch:
    """A fit may `guess` the starts that are not given. What is wrong with the shared rows is raised.

    With `scale`, or where an item is `scaled_by` them, its tree f becomes a·f + b, and a and b follow its
    theta. Parameters for each label have tighter limits in work with `matrices`, and where those must be
    dense for something.
    """
    if scale and loss and not loss.residual:
        raise InvalidRequest(f"scale needs a least-squares loss, which {loss.name} is not")
    if scale and items.outputs > 1:
        raise InvalidRequest("scale is for one target; choose it with `target`")
    if items.labelled_entries(_MOST_ENTRIES) > _MOST_ENTRIES:
        raise TooLarge(f"thetas with labels may have {_MOST_ENTRIES:,} entries in all; send fewer items")
    batch = Batch(_split(items.shared, items))
    if places := [at for at, tree in enumerate(items.trees) if type(tree) is Tree and is_system(tree)]:
        trees, batch.systems, batch.integration = list(items.trees), len(places), items.integration
        for place in places:
            trees[place] = _unfit_for_a_system(items, place, loss, scale) or trees[place]
        items = items._replace(trees=trees)
    shared = items.shared
    own = items.own
    least, trailing = (loss.parameters, loss.head.trailing) if loss else (0, 0)
    # One derivative of any model is within reach.
    growth = loss.head.growth if loss and loss.head.growth > 1 + DERIVATIVE_COST else 0
    unusual = shared.limited or shared.scaled_by or items.label_counts or growth or items.derived
    if not (unusual or own or least or trailing or scale) and (complete := _complete(items)):
        batch.places, batch.thetas = list(range(len(items.trees))), complete
        batch.trees = list(cast("Sequence[Tree]", items.trees))
        return batch
    thetas: list[Sequence[float]] = []
    given = items.thetas.lists() if isinstance(items.thetas, Ragged) else items.thetas
    for place, (tree, theta) in enumerate(zip(items.trees, given, strict=True)):
        if type(tree) is not Tree:
            assert isinstance(tree, Refusal)
            batch.refusals[place] = tree
            continue
        if loss and loss.nuisance_name:
            tree = _without_the_nuisance(tree, own.get(place, shared).parameters or shared.parameters, loss)
        needed = max(tree.parameters, least) + trailing
        if theta is None or len(theta) != needed or unusual or place in own or None in theta:
            if items.deadline and items.label_counts:
                items.deadline.check()
            try:
                if growth * tree.cost > MOST_COST_WITH_DERIVATIVES:
                    raise TooLarge("this model is too large for so many derivatives as the loss takes of it")
                tree = tree.spread_over(items.label_counts) if items.label_counts else tree
                cells = _cells(
                    tree.spread, needed, theta, items.rows, matrices, "scale" if scale else dense_for
                )
                theta = _settle(batch, items, place, tree, theta, needed, guess, loss)
            except Refusal as refusal:
                batch.refusals[place] = refusal.with_traceback(None)
                continue
            batch.cells += cells
        if pair := (1.0, 0.0) if scale else (place in own and own[place].scaled_by) or shared.scaled_by:
            assert theta is not None
            tree, theta = tree.scaled(len(theta)), [*theta, *pair]
            batch.boxes.get(len(batch.places), []).extend([OPEN] * 2)
        batch.places.append(place)
        batch.trees.append(tree)
        thetas.append(cast("Sequence[float]", theta))
    batch.thetas = Ragged.of(thetas)
    return batch


def _without_the_nuisance(tree: Tree, names: Sequence[str] | None, loss: Loss) -> Tree:
    """Leave the last of a tree's declared parameters to the loss, if it is unused and has the loss's name."""
    declared = names and len(names) == tree.parameters > Tree.of(tree.tape).parameters
    if names and declared and loss.nuisance_name in (names[-1], f"loss.{names[-1]}"):
        return tree._replace(parameters=tree.parameters - 1)
    return tree


def _unfit_for_a_system(items: Items, place: int, loss: Loss | None, scale: bool) -> Refusal | None:
    """Why the item at this place, which is a system, cannot be run."""
    rows, parameters = items.rows * items.outputs, cast(Tree, items.trees[place]).parameters
    if scale or items.shared.scaled_by or items.own.get(place, items.shared).scaled_by:
        return InvalidRequest("a system takes no scale; give its output a factor and an offset")
    if loss and DIFF in loss.head.tape[:, 0]:
        return InvalidRequest(f"the {loss.name} loss takes a derivative by a feature, which a system has not")
    if rows * (parameters + 4) > _MOST_INTEGRATED:
        return TooLarge(
            f"with {parameters} parameters, a system may have {_MOST_INTEGRATED // (parameters + 4):,}"
            f" cells of targets; this dataset has {rows:,}"
        )
    return None


def _complete(items: Items) -> Ragged | None:
    """The thetas, if every item has a tree, and a number for each of its parameters and no more.

    Where no item has a theta, those are the lifted literals.
    """
    given = cast("Ragged | Sequence[Sequence[float]]", items.thetas)
    try:
        if not isinstance(given, Ragged) and all(theta is None for theta in given):
            given = [cast(Tree, tree).defaults for tree in items.trees]
        thetas = given if isinstance(given, Ragged) else Ragged.of(given)
        return thetas if thetas.lengths.tolist() == list(map(PARAMETERS, items.trees)) else None
    except (TypeError, AttributeError, struct.error):
        return None


def _cells(
    spread: Spread | None, needed: int, theta: Sized | None, rows: int, matrices: bool, dense_for: str
) -> int:
    """The most combinations of labels that a tree can meet, if that is within the limits."""
    if spread is None:
        return 0
    size = max(needed + spread.extra, len(theta or ()))
    category, largest = next(iter(spread.label_counts.items()))
    cells = min(math.prod(spread.label_counts.values()), rows)
    border = size - largest * spread.categories.count(category)
    words = cells * (size - spread.extra + 1) ** (2 if matrices else 1)
    if size > _MOST_ENTRIES or words > _MOST_WORDS:
        raise TooLarge(
            f"{size - spread.extra:,} parameters on up to {cells:,} combinations of labels need"
            f" {size:,} entries and {words:,} numbers of work;"
            f" the limits are {_MOST_ENTRIES:,} and {_MOST_WORDS:,}"
        )
    if matrices and border > _WIDEST_BORDER:
        raise TooLarge(
            f"beside its largest category a model may have {_WIDEST_BORDER:,} entries; this has {border:,}"
        )
    if dense_for and size > DENSE_ENTRIES:
        raise TooLarge(
            f"for {dense_for}, a theta with labels may have {DENSE_ENTRIES} entries; this has {size:,}"
        )
    return cells


def _settle(
    batch: Batch,
    items: Items,
    place: int,
    tree: Tree,
    given: Sequence[float | None] | None,
    needed: int,
    guess: bool,
    loss: Loss | None,
) -> list[float]:
    """The theta of an item that needs more than a look at its length. The rest goes into the batch."""
    scope = items.shared
    own = items.own.get(place)
    spread = tree.spread
    if given is None and guess:
        given = (
            [None] * (tree.parameters - len(tree.defaults))
            + [*tree.defaults]
            + [None] * (needed - tree.parameters)
        )
    given, extra = given or (), spread.extra if spread else 0
    if guess and loss and (nuisance := loss.formula.nuisance):
        if len(given) in (needed - 1, needed - 1 + extra):
            given = [*given, nuisance.start]
        elif given and given[-1] is None and loss.nuisance_name not in (scope.fixed or ()):
            given = [*given[:-1], nuisance.start]
    as_written = guess and needed - len(tree.defaults) <= len(given) <= needed
    if spread and as_written:
        given = spread.flat([*given, *tree.defaults[len(given) - needed :]][:needed])
    guessed = [index for index, value in enumerate(given) if value is None]
    if guessed and not guess:
        raise InvalidTheta(f"theta[{guessed[0]}]: only a fit can choose a value that is null")
    values = [1.0 if value is None else value for value in given]
    theta = _completed(
        values,
        tree._replace(parameters=tree.parameters + extra) if extra else tree,
        needed + extra,
        items.most_parameters + extra,
    )
    require_derivable(items.derived, len(theta) - extra, spread)
    if own:
        scope = Scope._make(theirs if mine is None else mine for mine, theirs in zip(own, scope, strict=True))
    split = _split(scope, items) if own and (own.rows or own.validation_rows) else None
    position, box = len(batch.places), None
    if scope.limited:
        box = box_of(
            Entries(
                Layout(
                    len(theta), scope.parameters or (), spread, False, loss.nuisance_name if loss else None
                ),
                not as_written,
            ),
            *scope[2:5],
            theta,
            guessed,
        )
    if box and scope.priors and any(precision for *_, precision in box):
        if not (loss and loss.takes_priors):
            raise InvalidRequest(
                f"priors need a loss that is a negative log-likelihood, which {loss and loss.name} is not;"
                ' use "gaussian", or give a custom loss "likelihood": true'
            )
        batch.has_priors = True
    if split:
        batch.splits[position] = split
    if box:
        batch.boxes[position] = box
    if guessed:
        batch.guessed[position] = guessed
    return theta


def _completed(theta: Sequence[float], tree: Tree, needed: int, most: int) -> list[float]:
    """Lifted literals that are left out keep their values."""
    if len(theta) > max(needed, most):
        raise TooLarge(f"theta may have {most:,} values; this has {len(theta):,}")
    if len(theta) >= needed:
        return list(theta)
    lacking = tree.parameters - len(theta)
    if needed > tree.parameters or lacking > len(tree.defaults):
        whose = "the model and the loss need" if needed > tree.parameters else "the expression needs"
        raise InvalidTheta(f"theta has {len(theta)} values, and {whose} {needed}")
    return [*theta, *tree.defaults[-lacking:]]


def _split(scope: Scope, items: Items) -> Split:
    total = items.rows
    held_out = choose(scope.validation_rows, total, "validation_rows") if scope.validation_rows else None
    if scope.rows:
        rows = choose(scope.rows, total, "rows")
    else:
        rows = range(total) if held_out is None else rows_left(held_out, total)
    if items.outputs == 1:
        return Split(rows, held_out)
    return Split(
        for_targets(rows, total, items.outputs), held_out and for_targets(held_out, total, items.outputs)
    )
