"""The operators that PyTorch chooses for an accelerator, and that have no fitting CPU kernel."""

from __future__ import annotations

from typing import Any, TypeAlias

from ._compile import torch

Tensor: TypeAlias = Any


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_hidden, hidden_bias) + _biased(from_input, input_bias)
    enter, forget, candidate, leave = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    ours = _biased(from_input, input_bias).chunk(3, 1)
    theirs = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, update = (theirs[0] + ours[0]).sigmoid(), (theirs[1] + ours[1]).sigmoid()
    candidate = (ours[2] + theirs[2] * reset).tanh()
    return (hidden - candidate) * update + candidate, from_input


def _dropout(x: Tensor, p: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    """The CPU's kernel would draw from the CPU's generator."""
    if is_training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    noise = torch.empty_like(x).bernoulli_(1 - p)
    mask = noise.bool()
    return x * (noise.div_(1 - p) if p < 1 else noise), mask


def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Accelerators take integers too, and mixtures of experts count on that."""
    floats = x if x.is_floating_point() else x.double()
    return torch.histc(floats, bins, min, max, out=floats.new_empty(bins)).to(x.dtype)


KERNELS: dict[str, Any] = {"native_dropout": _dropout, "histc": _histogram}

# Autograd follows their parts, so the last result, which is for a fused backward pass, is unused.
COMPOSITES: dict[str, Any] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
}
