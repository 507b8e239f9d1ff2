"""Lets Inductor drop the copy of a tensor that a kernel writes. This matters only for speed."""

import operator

import torch
from torch._inductor.fx_passes.reinplace import InplaceableOp, inplaceable_ops
from torch._inductor.lowering import register_lowering
from torch.fx import Node

from cupria._pytorch.functional import claim, claim_in_place
from cupria._pytorch.operator import launch

_aten = torch.ops.aten
_ASSIGN = _aten.copy_.default
_SIZES = _aten.sym_size.int, _aten.sym_stride.int, _aten.sym_numel.default
_PRODUCTS = _aten.mm.default, _aten.addmm.default, _aten.bmm.default


def _is_ours(node: Node) -> bool:
    return node.target in (claim, claim_in_place) or node.args[:1] == (launch,)


def _copy_behind(value: Node) -> Node | None:
    """If `value` is what a launch has made of a copy, that copy."""
    if value.target is not operator.getitem or not _is_ours(value.args[0]):
        return None
    copies = value.args[0].kwargs.get("_all_bases")
    return copies[value.args[1] - 1] if copies else None


def _has_own_memory(node: Node) -> bool:
    """The result of another operation, such as `cat`, may share memory with its inputs."""
    is_made = not any(isinstance(each.meta.get("val"), torch.Tensor) for each in node.all_input_nodes)
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_made or is_pointwise or node.target in _PRODUCTS or _is_ours(node) or bool(_copy_behind(node))


def _may_be_read_after(base: Node, copy: Node) -> bool:
    """Inductor computes a value where it is used, and may then read `base` again."""
    pending = [user for user in base.users if not (user.target is _ASSIGN and user.args[0] is base)]
    seen = set(pending)
    while pending:
        if (node := pending.pop()).target in _SIZES:
            continue
        if node > copy:
            return True
        if not _is_ours(node):
            pending += [user for user in node.users if user not in seen]
            seen.update(node.users)
    return False


def _shares_storage(first: Node, second: Node) -> bool:
    values = first.meta.get("val"), second.meta.get("val")
    return all(isinstance(value, torch.Tensor) for value in values) and torch._C._is_alias_of(*values)


def _becomes_only_the_value_of(given: Node, copy: Node) -> bool:
    """Whether launches alone lead from `copy` to an input's new value, and no result of theirs is kept."""
    assignments = copy.graph.find_nodes(op="call_function", target=_ASSIGN)
    kept = [node.args[1] for node in assignments if node.args[0] is not given]
    kept += copy.graph.find_nodes(op="output")[0].all_input_nodes
    value = next((node.args[1] for node in assignments if node.args[0] is given), given)
    while (earlier := _copy_behind(value)) and not any(_shares_storage(value, node) for node in kept):
        if earlier is copy or earlier.target is not claim:
            return earlier is copy
        value = earlier.args[0]
    return False


def _is_needless(copy: Node) -> bool:
    """Inductor's own check lets through cases that give wrong values."""
    base = copy.args[0]
    if base.op != "call_function":
        return _becomes_only_the_value_of(base, copy) and not _may_be_read_after(base, copy)
    while getattr(base.target, "is_view", False):
        base = base.args[0]
    return base.op == "call_function" and _has_own_memory(base) and not _may_be_read_after(base, copy)


register_lowering(claim_in_place, type_promotion_kind=None)(lambda base: base)
inplaceable_ops[claim] = InplaceableOp(claim_in_place, 0, _is_needless)
