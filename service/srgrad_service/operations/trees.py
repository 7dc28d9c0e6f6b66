"""/trees."""

from srgrad.wire.replies import TreeReply
from srgrad.wire.requests import TreeRequest
from srgrad_engine.parsing.printing import to_text
from srgrad_service.operations.call import Call
from srgrad_service.trees import Model, Trees


def _described(call: Call, model: Model, cached: bool) -> TreeReply:
    tree, defaults = model
    return TreeReply(
        id=tree.key,
        expression=to_text(tree.tape, call.dataset.columns),
        parameters=tree.parameters,
        theta=list(defaults),
        nodes=len(tree.tape),
        cached=cached,
    )


def add_tree(trees: Trees, call: Call, request: TreeRequest) -> TreeReply:
    call.allowance.wait()
    model = call.bench.parser.model(call.dataset, request.expression, request, request, 0, call.allowance)
    return _described(call, model, cached=not trees.register(call.dataset, model.tree))


def read_tree(call: Call, tree: str) -> TreeReply:
    return _described(call, call.find_tree(tree), cached=True)
