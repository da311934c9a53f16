"""The syntax of ``lag``, ``lead`` and ``diff``."""

import ast
import copy

SHIFTS = ("lag", "lead", "diff")
_MOST_ORDERS, _LONGEST = 1000, 10**15


def is_shift(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in SHIFTS


def orders(call: ast.Call) -> list[int] | int:
    """The periods that a call asks for."""
    name = ast.unparse(call.func)
    advice = (
        f"write it as {name}(x), {name}(x, 2), {name}(x, [1, 2]) or {name}(x, range(1, 5)), with "
        "the whole numbers written out."
    )
    if len(call.args) not in (1, 2) or call.keywords:
        raise ValueError(advice)
    node = call.args[1] if call.args[1:] else ast.Constant(1)
    try:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "range":
            found = list(range(*map(ast.literal_eval, node.args))[: _MOST_ORDERS + 1])
        else:
            found = ast.literal_eval(node)
    except (ValueError, TypeError) as error:
        raise ValueError(advice) from error
    each = list(found) if isinstance(found, list | tuple) else [found]
    if not each or not all(type(order) is int and abs(order) < _LONGEST for order in each):
        raise ValueError(advice)
    if len(each) > _MOST_ORDERS:
        raise ValueError(f"the limit is {_MOST_ORDERS:,} orders at once. Use fewer.")
    if name == "diff" and min(each) < 1:
        raise ValueError("diff looks back at least one period. For a change ahead, use lead.")
    return found if isinstance(found, int) else each


def each_order(tree: ast.expr) -> list[ast.expr]:
    """The expression once for each of the orders that one of its calls lists."""
    nodes = enumerate(ast.walk(tree))
    calls = [(n, orders(node)) for n, node in nodes if is_shift(node)]  # type: ignore[arg-type]
    listed = [(n, found) for n, found in calls if isinstance(found, list)]
    if len(listed) > 1:
        raise ValueError("only one of its calls may list several orders.")
    trees = []
    for place, found in listed:
        for order in found:
            own = copy.deepcopy(tree)
            list(ast.walk(own))[place].args[1] = ast.Constant(order)  # type: ignore[attr-defined]
            unshifted = place == 0 and order == 0
            trees.append(own.args[0] if unshifted else own)  # type: ignore[attr-defined]
    return trees
