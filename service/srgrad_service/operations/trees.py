"""/trees."""

from collections.abc import Sequence

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.errors import Refusal
from srgrad_engine.parsing.printing import to_text
from srgrad_engine.theta import Layout
from srgrad_service.models.trees import TreeStore
from srgrad_service.operations.context import A_WAIT, Context, Prepared
from srgrad_service.operations.items import reading_for
from srgrad_service.operations.names import entry_names
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.replies import TreeReply
from srgrad_service.wire.requests import TreeRequest


def _only(context: Context, found: list[Tree | Refusal]) -> Tree:
    if isinstance(found[0], Refusal):
        raise found.pop()  # type: ignore[misc]
    return found[0].spread_over(context.dataset.label_counts)


def _described(context: Context, tree: Tree, cached: bool, given: Sequence[str] = ()) -> TreeReply:
    size = tree.parameters + (tree.spread.extra if tree.spread else 0)
    context.require_room(size, "use fewer parameters for each label")
    return TreeReply(
        id=tree.id,
        expression=to_text(tree.tape, context.schema),
        parameters=size,
        names=entry_names(context, Layout(size, given, tree.spread)),
        theta=list(tree.defaults),
        nodes=tree.nodes,
        cached=cached,
    )


def add_tree(trees: TreeStore, context: Context, request: TreeRequest, _: ItemColumns) -> Prepared:
    reading = reading_for(request, request, None)
    tree = _only(context, context.parser.trees(context.setting, [request.expression], reading))
    return Prepared(
        A_WAIT,
        lambda: _described(
            context, tree, not trees.register(context.owner, context.dataset, tree), reading.parameters
        ),
    )


def read_tree(context: Context, id: str) -> Prepared:
    tree = _only(context, context.find_trees([id]))
    return Prepared(A_WAIT, lambda: _described(context, tree, cached=True))
