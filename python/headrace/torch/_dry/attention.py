"""Which attention kernel CUDA chooses, and what each takes in the backward pass."""

from __future__ import annotations

from typing import Any

from .._compile import torch
from .effects import Effects, Infer, Tensor, copies, round_up, rule

_MATH, _FLASH, _EFFICIENT, _CUDNN = range(4)  # as in SDPBackend
_FLOAT = 4


def choose(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> int:
    """In an H100 cuDNN may come first, and it needs about as much as the kernel that is chosen."""
    settings, tensors = torch.backends.cuda, (query, key, value)
    if all(each.dim() == 4 and each.numel() and each.stride(3) == 1 for each in tensors) and (
        len(query) == len(key) == len(value) and key.shape[1] == value.shape[1]
    ):
        is_half = query.dtype in (torch.float16, torch.bfloat16)
        has_same_heads = query.shape[1] == key.shape[1]
        width = query.shape[3]
        is_aligned = all(each.shape[3] * each.itemsize % 16 == 0 for each in tensors)
        suits_flash = is_half and width <= 256 and (has_same_heads or enable_gqa)
        is_square = query.shape[2] == key.shape[2]
        is_plain = attn_mask is None and width == value.shape[3] and (is_square or not is_causal)
        if settings.flash_sdp_enabled() and suits_flash and is_plain:
            return _FLASH
        suits_efficient = has_same_heads and is_aligned and query.dtype != torch.float64
        if settings.mem_efficient_sdp_enabled() and suits_efficient:
            return _EFFICIENT
        if settings.cudnn_sdp_enabled() and suits_flash and is_aligned:
            return _CUDNN
    if not settings.math_sdp_enabled():
        raise RuntimeError("No available kernel. Aborting execution.")
    return _MATH


def _by_token(*tensors: Tensor) -> list[int]:
    """The kernels want [batch, token, head, width]."""
    return copies(*(each.transpose(1, 2) for each in tensors))


@rule(
    "_scaled_dot_product_flash_attention_backward", "_scaled_dot_product_cudnn_attention_backward"
)
def _flash_backward(
    infer: Infer, gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, out: Tensor, *_: Any
) -> Effects:
    """It sums the query's gradient in float32, and those of shared keys for each head apart."""
    batch, heads, length, width = query.shape
    rows = batch * heads * round_up(length, 128) * _FLOAT
    groups = heads // key.shape[1]
    unshared = [key.nbytes * groups, value.nbytes * groups] * (groups > 1)
    return Effects(scratch=[*_by_token(gradient, out), rows, rows * round_up(width, 32), *unshared])


@rule("_scaled_dot_product_efficient_attention_backward")
def _efficient_backward(
    infer: Infer, gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *_: Any
) -> Effects:
    batch, heads, length, width = query.shape
    sums = round_up(length, 64) * round_up(width, 64)
    if query.itemsize < _FLOAT and width > 128:  # too wide for registers
        sums += round_up(key.shape[2], 64) * (round_up(width, 64) + round_up(value.shape[3], 64))
    return Effects(
        scratch=[*_by_token(gradient), *(batch * heads * n * _FLOAT for n in (length, sums))]
    )
