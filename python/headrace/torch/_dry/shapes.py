"""Operators whose shapes follow from values. Where those are unknown, it assumes the largest."""

from __future__ import annotations

from typing import Any

from .._compile import torch
from .assumptions import assume
from .effects import Effects, Infer, Rule, Tensor

_INDEX = 8


def _meta(*shape: int, dtype: Any = torch.int64) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _count(mask: Tensor) -> int:
    """A mask that is known comes as a tensor of the CPU."""
    if not mask.is_meta:
        return int(mask.count_nonzero())
    assume(f"that all {mask.numel():,} elements of a mask are true")
    return int(mask.numel())


def _nonzero(infer: Infer, x: Tensor) -> Effects:
    return Effects([_meta(x.dim(), _count(x)).t()])


def _masked_select(infer: Infer, x: Tensor, mask: Tensor) -> Effects:
    shape = torch.broadcast_shapes(x.shape, mask.shape)
    count = _count(mask.expand(shape))
    return Effects([_meta(count, dtype=x.dtype)], [count * len(shape) * _INDEX])


def _index(infer: Infer, x: Tensor, indices: list[Tensor | None]) -> Effects:
    plain: list[Tensor | None] = []
    scratch = []
    for each in indices:
        if each is not None and each.dtype in (torch.bool, torch.uint8):
            count = _count(each)
            plain += [_meta(count)] * each.dim()
            scratch.append(count * each.dim() * _INDEX)
        else:
            plain.append(each if each is None else each.to("meta"))
    return Effects([torch.ops.aten.index(x.to("meta"), plain)], scratch)


def _unique(infer: Infer, x: Tensor, sorts: bool, has_inverse: bool, has_counts: bool) -> Effects:
    assume(f"that all {x.numel():,} elements are distinct")
    inverse = _meta(*x.shape) if has_inverse else _meta(0)
    return Effects([_meta(x.numel(), dtype=x.dtype), inverse, _meta(x.numel() * has_counts)])


def _nms(infer: Infer, boxes: Tensor, *_: Any) -> Effects:
    assume(f"that all {len(boxes):,} boxes are kept")
    return Effects([_meta(len(boxes))], [len(boxes) ** 2 // 8])


SHAPES: dict[str, Rule] = {
    "aten::nonzero": _nonzero,
    "aten::masked_select": _masked_select,
    "aten::index": _index,
    "aten::_unique2": _unique,
    "torchvision::nms": _nms,
}


def usual_rule(name: str, overload: str, is_dynamic: bool) -> Rule:
    """It asks the Meta kernel or, if that cannot say, runs the CPU's."""
    space, _, base = name.partition("::")
    operator = getattr(getattr(getattr(torch.ops, space), base), overload or "default")

    def stand_in(value: Any) -> Any:
        if isinstance(value, list):
            return [stand_in(each) for each in value]
        if not isinstance(value, torch.Tensor) or not value.is_meta:
            return value
        return torch.full(value.shape, int(is_dynamic), dtype=value.dtype, device="cpu")

    def meta_of(value: Any) -> Any:
        if isinstance(value, list):
            return [meta_of(each) for each in value]
        return value.to("meta") if isinstance(value, torch.Tensor) else value

    def run(infer: Infer, *arguments: Any) -> Effects:
        if not is_dynamic:
            try:
                infer()
                return Effects()
            except NotImplementedError:
                pass
        schema = operator._schema
        if schema.is_mutable:
            raise NotImplementedError(f"a dry run cannot tell what shapes {name} gives")
        if is_dynamic:
            assume(f"that the values from which {base} takes its shape are all 1")
        named = zip(schema.arguments, arguments, strict=True)
        made = operator(**{each.name: stand_in(value) for each, value in named})
        return Effects([meta_of(each) for each in (made if isinstance(made, tuple) else [made])])

    return run
