"""What CUDA's kernels allocate besides their results."""

from __future__ import annotations

import functools
import math
import os
import re
from typing import Any

from .._compile import torch
from . import attention
from .effects import RULES, Effects, Infer, Rule, Tensor, copies, is_channels_last, rule
from .shapes import SHAPES, usual_rule

MULTIPROCESSORS, THREADS_OF_ONE = 132, 2048

_FLOAT, _INDEX = 4, 8
_HALVES = torch.float16, torch.bfloat16

# Those that answer a question, in place of CUDA's.
KERNELS = {"_fused_sdp_choice": attention.choose}

# With these, a recurrent layer runs cell by cell and keeps what cuDNN would, and padding stays.
ANSWERS = dict.fromkeys(
    (
        *("cudnn_is_acceptable", "_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor"),
        *("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor"),
        "_nested_tensor_from_mask_left_aligned",
    ),
    lambda *arguments: False,
)


@functools.cache
def _rule_for(name: str, overload: str, is_dynamic: bool) -> Rule:
    if is_dynamic or not name.startswith("aten::"):
        found = SHAPES.get(name) if overload != "out" else None
    else:
        found = RULES.get(name.removeprefix("aten::"))
    return found or usual_rule(name, overload, is_dynamic)


def apply(
    name: str, overload: str, is_dynamic: bool, arguments: list[Any], infer: Infer
) -> Effects:
    infer = functools.cache(infer)
    effects = _rule_for(name, overload, is_dynamic)(infer, *arguments)
    if effects.results is None:
        infer()
    return effects


# ---- Matrix products ----


def _cublas_size() -> int:
    chosen = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    return sum(int(size) * int(count) << 10 for size, count in chosen) if chosen else 32 << 20


def _suits_blas(matrices: Tensor) -> bool:
    (rows, columns), (down, across) = matrices.shape[-2:], matrices.stride()[-2:]
    by_rows, by_columns = across == 1 and down >= columns, down == 1 and across >= rows
    return bool(by_rows or by_columns or matrices.is_contiguous() or matrices.mT.is_contiguous())


def _product(factors: tuple[Any, ...], has_bias: bool = False) -> Effects:
    scratch = [each.nbytes for each in factors if each.dim() > 1 and not _suits_blas(each)]
    light = int(os.environ.get("CUBLASLT_WORKSPACE_SIZE", 1024)) << 10
    return Effects(scratch=scratch, workspaces=[_cublas_size(), light * has_bias])


@rule("mm", "bmm", "dot", "vdot")
def _multiply(infer: Infer, *arguments: Any) -> Effects:
    return _product(arguments[:2])


@rule("addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_", "addbmm", "addmv", "addmv_")
def _multiply_add(infer: Infer, addend: Tensor, *arguments: Any) -> Effects:
    return _product(arguments[:2], has_bias=addend.dim() == 1 and arguments[1].dim() == 2)


# ---- Convolutions ----


def _cudnn_scratch(x: Tensor, weight: Tensor, y: Tensor, groups: int) -> list[int]:
    """An estimate, since cuDNN chooses among its engines by rules of its own.

    Tensor cores want the channels last, so other operands are transposed into a workspace.
    """
    operands = x, weight, y
    if is_channels_last(x) or is_channels_last(weight):
        layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
        return [each.nbytes for each in operands if not each.is_contiguous(memory_format=layout)]
    is_direct = groups == x.shape[1] > 1 or (
        x.shape[2:] == y.shape[2:] and weight[0, 0].numel() == 1
    )
    return copies(*operands) + [sum(each.nbytes for each in operands)] * (not is_direct)


@rule("convolution")
def _convolution(infer: Infer, x: Tensor, weight: Tensor, *options: Any) -> Effects:
    return Effects(scratch=_cudnn_scratch(x, weight, infer()[0], groups=options[-1]))


@rule("convolution_backward")
def _convolution_backward(
    infer: Infer, gradient: Tensor, x: Tensor, weight: Tensor, *options: Any
) -> Effects:
    return Effects(scratch=_cudnn_scratch(x, weight, gradient, groups=options[-2]))


@rule("cudnn_grid_sampler")
def _sample_grid(infer: Infer, x: Tensor, grid: Tensor) -> Effects:
    return Effects([x.new_empty(*x.shape[:2], *grid.shape[1:3])], copies(x, grid))


@rule("cudnn_grid_sampler_backward")
def _sample_grid_backward(infer: Infer, x: Tensor, grid: Tensor, gradient: Tensor) -> Effects:
    return Effects([x.new_empty(x.shape), grid.new_empty(grid.shape)], copies(x, grid, gradient))


# ---- Reductions ----


def _staging_size(outputs: int, inputs: int) -> int:
    """Where the blocks of a reduction over an outer axis leave their partial sums."""
    vector = math.gcd(outputs, 4)
    threads = 512 // vector
    across, down = (min(1 << n.bit_length() - 1, threads) for n in (outputs // vector, inputs))
    height = min(down, threads // min(across, 32))
    width = min(across, threads // height)
    each_thread = -(-inputs // height)
    columns = -(-outputs // (vector * width))
    room = MULTIPROCESSORS * (THREADS_OF_ONE // (width * height))
    if each_thread < 256 or columns > room:
        return 0
    blocks = max(min(-(-room // columns), -(-each_thread // 16)), -(-each_thread // 256))
    return _FLOAT * outputs * blocks * width * vector * (blocks > 1)


@rule("sum", "mean", "nansum")
def _reduce(infer: Infer, x: Tensor, axes: Any = None, *options: Any) -> Effects:
    result = (infer() or [options[-1]])[0]
    is_converted = result.dtype != x.dtype and not (
        x.dtype in _HALVES and result.dtype == torch.float32
    )
    scratch = [x.numel() * result.itemsize] * is_converted
    if axes and isinstance(axes, list) and x.numel() > result.numel() > 1:
        fastest = min((i for i in range(x.dim()) if x.shape[i] > 1), key=x.stride)
        if fastest not in (axis % x.dim() for axis in axes):
            scratch.append(_staging_size(result.numel(), x.numel() // result.numel()))
    return Effects(scratch=scratch)


@rule("mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy")
def _loss(infer: Infer, x: Tensor, *_: Any) -> Effects:
    """Each element's loss is stored before they are summed."""
    return Effects(scratch=[x.nbytes] * all(each.dim() == 0 for each in infer()))


# ---- Softmax and norms ----


@rule(
    "_softmax",
    "_log_softmax",
    "native_layer_norm",
    "_fused_rms_norm",
    "cumsum",
    "nll_loss_forward",
    "nll_loss2d_forward",
)
def _copy_first(infer: Infer, x: Tensor, *_: Any) -> Effects:
    return Effects(scratch=copies(x))


@rule("_log_softmax_backward_data", "native_layer_norm_backward", "_fused_rms_norm_backward")
def _copy_two(infer: Infer, gradient: Tensor, x: Tensor, *_: Any) -> Effects:
    return Effects(scratch=copies(gradient, x))


@rule("_softmax_backward_data")
def _softmax_backward(infer: Infer, gradient: Tensor, output: Tensor, *_: Any) -> Effects:
    """It first multiplies the two."""
    return Effects(scratch=[output.nbytes, *copies(gradient)])


def _by_channel(x: Tensor, count: int) -> list[Tensor]:
    dtype = torch.float32 if x.dtype in _HALVES else x.dtype
    return [x.new_empty(x.shape[1], dtype=dtype)] * count


# These three stand for the parts of SyncBatchNorm, which have no kernels but CUDA's.
@rule("batch_norm_stats", "batch_norm_gather_stats_with_counts")
def _statistics(infer: Infer, x: Tensor, *_: Any) -> Effects:
    return Effects(_by_channel(x, 2))


@rule("batch_norm_backward_reduce")
def _statistics_backward(infer: Infer, gradient: Tensor, *_: Any) -> Effects:
    return Effects(_by_channel(gradient, 4))


@rule("batch_norm_elemt", "batch_norm_backward_elemt")
def _normalize(infer: Infer, x: Tensor, *_: Any) -> Effects:
    return Effects([torch.empty_like(x)])


# ---- Indices ----


def _sort_scratch(count: int, itemsize: int) -> list[int]:
    """A radix sort has a second place for its keys and indices, and those indices to start from."""
    return [count * _INDEX, count * (itemsize + _INDEX)]


@rule("embedding_dense_backward")
def _embedding_backward(
    infer: Infer, gradient: Tensor, indices: Tensor, rows: int, *_: Any
) -> Effects:
    """Many indices are sorted, and summed in runs of at most ten."""
    count = indices.numel()
    if count <= 3072:
        return Effects(scratch=copies(gradient))
    sums = (count // 10 + min(count, rows)) * gradient.shape[-1] * _FLOAT
    return Effects(scratch=[*copies(gradient), *[count * _INDEX] * 2, sums])


@rule("_index_put_impl_")
def _index_put(
    infer: Infer, x: Tensor, indices: list[Any], values: Tensor, accumulates: bool, *_: Any
) -> Effects:
    count = max((each.numel() for each in indices if each is not None), default=0)
    return Effects(scratch=[*copies(x, values), *_sort_scratch(count, _INDEX)] * accumulates)


def _length(x: Tensor, axis: int | None) -> int:
    return int(x.numel() if axis is None or not x.dim() else x.shape[axis])


@rule("sort")
def _sort(infer: Infer, x: Tensor, *options: Any) -> Effects:
    """Short rows are sorted in place."""
    length = _length(x, next(each for each in options if type(each) is int))
    return Effects(scratch=_sort_scratch(x.numel(), x.itemsize) * (length > 4096), choices=length)


@rule("topk")
def _topk(infer: Infer, x: Tensor, count: int, axis: int, *_: Any) -> Effects:
    return Effects(scratch=copies(x), choices=_length(x, axis))


@rule("argmax", "argmin", "max", "min")
def _extreme(infer: Infer, x: Tensor, axis: Any = None, *_: Any) -> Effects:
    return Effects(choices=_length(x, axis if type(axis) is int else None))


@rule("multinomial")
def _multinomial(infer: Infer, x: Tensor, *_: Any) -> Effects:
    return Effects(scratch=[x.nbytes], choices=_length(x, -1))


# ---- Fused layers ----


@rule("_thnn_fused_gru_cell")
def _gru_cell(infer: Infer, gates: Tensor, _: Tensor, hidden: Tensor, *biases: Any) -> Effects:
    return Effects([torch.empty_like(hidden), hidden.new_empty(len(hidden), 5 * hidden.shape[1])])


@rule("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(infer: Infer, gradient: Tensor, _: Tensor, has_bias: bool) -> Effects:
    gates = gradient.new_empty(len(gradient), 3 * gradient.shape[1])
    return Effects(
        [gates, gates, torch.empty_like(gradient), *[gates[0] if has_bias else None] * 2]
    )


@rule("_native_multi_head_attention")
def _fast_attention(infer: Infer, x: Tensor, *options: Any) -> Effects:
    """It projects, and then reorders by head. With a mask or for weights it makes the matrix."""
    heads, (mask, needs_weights) = options[3], options[8:10]
    matrix = x.shape[0] * heads * x.shape[1] ** 2 * x.itemsize
    scratch = [
        3 * x.nbytes,
        *([matrix] * 2 if needs_weights or mask is not None else [2 * x.nbytes]),
    ]
    return Effects(scratch=scratch, workspaces=[_cublas_size()])


@rule("_transformer_encoder_layer_fwd")
def _fast_encoder(infer: Infer, x: Tensor, width: int, heads: int, *options: Any) -> Effects:
    expansion, mask = options[11], options[15]
    inner = _fast_attention(infer, x, x, x, width, heads, *[None] * 4, mask, False)
    hidden = x.nbytes // width * len(expansion)
    return Effects(
        scratch=[max(sum(inner.scratch), x.nbytes + hidden)], workspaces=inner.workspaces
    )
