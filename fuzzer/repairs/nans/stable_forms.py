"""Rewrites that compute the same function, without its overflow or cancellation.

Each is tried at every node, as the root of its pattern. It edits the graph and says what it did,
if the pattern is there and holds the blamed node.
"""

from collections.abc import Callable

from fuzzer.repairs.nans.editing import Editor, Node, attribute

_RESHAPES = ("Unsqueeze", "Reshape", "Expand")
_FIRST_WITH_ONE_AXIS = 13  # Before this opset, a Softmax spans all the axes from its own on.


def softmax(graph: Editor, root: Node) -> str | None:
    """`exp(z) / sum(exp(z))`, perhaps with a mask on the terms, or an epsilon on the sum."""
    if root.op_type != "Div":
        return None
    total, between = _total(graph, root.input[1])
    terms = total and [_exponential(graph, each) for each in (root.input[0], total.input[0])]
    if not (total and terms and terms[0] and terms[1] and terms[0].input == terms[1].input):
        return None
    if (axes := graph.axes(total)) is None or graph.blamed not in (root, total, *terms):
        return None
    scores = terms[0].input[0]
    is_plain = not between and all(graph.made_by(n.input[0], "Exp") for n in (root, total))
    if is_plain and len(axes) == 1 and (graph.opset >= _FIRST_WITH_ONE_AXIS or axes == [-1]):
        graph.replace(root, graph.add("Softmax", scores, axis=axes[0]))
        return "the written-out softmax is now a Softmax"
    shifted = graph.add("Sub", scores, graph.add_reduction("ReduceMax", scores, axes))
    exponential = graph.add("Exp", shifted)
    for user in (root, total):
        holder = graph.made_by(user.input[0], "Mul") or user
        holder.input[:] = [exponential if graph.made_by(t, "Exp") else t for t in holder.input]
    return "the written-out softmax now subtracts each row's maximum first"


def log_softmax(graph: Editor, root: Node) -> str | None:
    inner = root.op_type == "Log" and graph.made_by(root.input[0], "Softmax")
    if not inner or graph.blamed != root:
        return None
    axis = {each.name: each.i for each in inner.attribute}
    graph.replace(root, graph.add("LogSoftmax", inner.input[0], **axis))
    return "the log of a softmax is now a LogSoftmax"


def log_sum_exp(graph: Editor, root: Node) -> str | None:
    total = root.op_type == "Log" and graph.made_by(root.input[0], "ReduceSum")
    term = total and graph.made_by(total.input[0], "Exp")
    if not (total and term) or graph.blamed not in (root, total, term):
        return None
    if (axes := graph.axes(total)) is None:
        return None
    keepdims = attribute(total, "keepdims", 1)
    graph.replace(root, graph.add_reduction("ReduceLogSumExp", term.input[0], axes, keepdims))
    return "the log of a sum of exponentials is now a ReduceLogSumExp"


def softplus(graph: Editor, root: Node) -> str | None:
    term = root.op_type == "Log" and _one_plus_exp(graph, root.input[0])
    if not term or graph.blamed not in (root, term):
        return None
    graph.replace(root, graph.add("Softplus", term.input[0]))
    return "log(1 + exp(x)) is now a Softplus"


def log_sigmoid(graph: Editor, root: Node) -> str | None:
    if root.op_type != "Log" or graph.blamed != root:
        return None
    rest = graph.made_by(root.input[0], "Sub")
    is_rest = rest is not None and graph.is_number(rest.input[0], 1)
    if not (found := _sigmoid(graph, rest.input[1] if rest and is_rest else root.input[0])):
        return None
    operand, is_negated = found
    operand = operand if is_rest != is_negated else graph.add("Neg", operand)
    graph.replace(root, graph.add("Neg", graph.add("Softplus", operand)))
    before = "log(1 - sigmoid(x))" if is_rest else "log(sigmoid(x))"
    return f"{before} is now -softplus({'x' if is_rest else '-x'})"


def sigmoid(graph: Editor, root: Node) -> str | None:
    """`exp(x) / (1 + exp(x))`."""
    found = root.op_type == "Div" and _sigmoid(graph, root.output[0])
    terms = (
        found and (graph.made_by(root.input[0], "Exp"), _one_plus_exp(graph, root.input[1]))
    ) or ()
    if not found or found[1] or graph.blamed not in (root, *terms):
        return None
    graph.replace(root, graph.add("Sigmoid", found[0]))
    return "the written-out sigmoid is now a Sigmoid"


def variance(graph: Editor, root: Node) -> str | None:
    """`mean(x^2) - mean(x)^2`, whose rounding can make it negative."""
    if root.op_type != "Sub" or not _leads_to_blamed(graph, root):
        return None
    of_squares = graph.made_by(root.input[0], "ReduceMean")
    mean = graph.made_by(_squared(graph, root.input[1]) or "", "ReduceMean")
    if not (of_squares and mean) or _squared(graph, of_squares.input[0]) != mean.input[0]:
        return None
    if (axes := graph.axes(mean)) is None or axes != graph.axes(of_squares):
        return None
    values, keepdims = mean.input[0], attribute(of_squares, "keepdims", 1)
    deviations = graph.add("Sub", values, graph.add_reduction("ReduceMean", values, axes))
    squares = graph.add("Mul", deviations, deviations)
    graph.replace(root, graph.add_reduction("ReduceMean", squares, axes, keepdims))
    return "the variance is now the mean of the squared deviations"


STABLE_FORMS: tuple[Callable[[Editor, Node], str | None], ...] = (
    *(softmax, log_softmax, log_sum_exp, softplus, log_sigmoid, sigmoid, variance),
)


def _total(graph: Editor, tensor: str) -> tuple[Node | None, bool]:
    """Find the sum behind a denominator, and say whether anything lies between them."""
    if node := graph.made_by(tensor, *_RESHAPES):
        return _total(graph, node.input[0])[0], True
    if node := graph.made_by(tensor, "Add"):
        varying = [each for each in node.input if graph.constant(each) is None]
        return (_total(graph, varying[0])[0] if len(varying) == 1 else None), True
    total = graph.made_by(tensor, "ReduceSum")
    return total, not (total and attribute(total, "keepdims", 1))


def _exponential(graph: Editor, tensor: str) -> Node | None:
    """Find the Exp behind a term, which may be multiplied by a mask."""
    masked = graph.made_by(tensor, "Mul")
    found = (graph.made_by(each, "Exp") for each in (masked.input if masked else [tensor]))
    return next(filter(None, found), None)


def _one_plus_exp(graph: Editor, tensor: str) -> Node | None:
    total = graph.made_by(tensor, "Add")
    return total and graph.made_by(graph.beside(total, 1) or "", "Exp")


def _sigmoid(graph: Editor, tensor: str) -> tuple[str, bool] | None:
    """Find the operand of a sigmoid in any of its forms, and whether it is held negated."""
    if node := graph.made_by(tensor, "Sigmoid"):
        return node.input[0], False
    if (node := graph.made_by(tensor, "Mul")) and (other := graph.beside(node, 1)):
        return _sigmoid(graph, other)
    node = graph.made_by(tensor, "Reciprocal", "Div")
    if not (node and (term := _one_plus_exp(graph, node.input[-1]))):
        return None
    if node.op_type == "Reciprocal" or graph.is_number(node.input[0], 1):
        return term.input[0], True
    above = graph.made_by(node.input[0], "Exp")
    return (term.input[0], False) if above and above.input == term.input else None


def _squared(graph: Editor, tensor: str) -> str | None:
    if node := graph.made_by(tensor, "Mul"):
        return node.input[0] if node.input[0] == node.input[1] else None
    node = graph.made_by(tensor, "Pow")
    return node.input[0] if node and graph.is_number(node.input[1], 2) else None


def _leads_to_blamed(graph: Editor, node: Node, steps: int = 3) -> bool:
    """Whether the blamed node is a few steps on, as the root of a variance and an epsilon is."""
    readers = graph.readers(node.output[0]) if steps else []
    return graph.blamed in readers or any(_leads_to_blamed(graph, r, steps - 1) for r in readers)
