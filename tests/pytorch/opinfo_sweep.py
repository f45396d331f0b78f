"""Compares PyTorch's OpInfo samples for float32, and their gradients, with the CPU's.

Usage: opinfo_sweep.py [--backing cpu|sim] [--dtype DTYPE] [--every N] [NAME...]

Under `headrace run --dry` it compares the shapes and dtypes of the dry run's results instead.
It fails if a sample gives another result without raising, or if fewer than 95% agree.
"""

import argparse
import sys
import warnings
from collections import Counter, defaultdict

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import headrace.torch

# Their results are uninitialized.
SHAPES_ONLY = ("empty", "new_empty", "resize")


def moved(value, device):
    """A tensor keeps its whole storage, and its place in that."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return device
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.to(device)
    storage = value.detach().new_empty(0).set_(value.untyped_storage()).to(device, copy=True)
    made = storage.as_strided(value.shape, value.stride(), value.storage_offset())
    return made.detach().requires_grad_(value.requires_grad)


def outcome(op, sample, device):
    """The results, and the gradients of their sum."""
    first, rest, named = tree_map(
        lambda each: moved(each, device), (sample.input, sample.args, sample.kwargs)
    )
    if op.name == "tensor_split":  # as on CUDA, its indices are on the host
        rest = sample.args
    torch.manual_seed(0)
    results = tree_leaves(op(first, *rest, **named))
    tensors = [each for each in results if getattr(each, "requires_grad", False)]
    leaves = [x for x in tree_leaves((first, rest, named)) if getattr(x, "requires_grad", False)]
    if tensors and leaves:
        total = sum(each.to_dense().sum().abs() for each in tensors)
        results += torch.autograd.grad(total, leaves, allow_unused=True)
    return results


def layouts(results):
    return [(each.shape, each.dtype) if torch.is_tensor(each) else type(each) for each in results]


def verdict(op, sample, device):
    """ "agrees", "raises" or "differs", with the cause; or None if the CPU cannot run it."""
    try:
        expected = outcome(op, sample, "cpu")
    except Exception:
        return None
    try:
        got = outcome(op, sample, device)
        if device != "cuda":
            got = [each.cpu() if torch.is_tensor(each) else each for each in got]
    except Exception as error:
        return "raises", str(error).partition("\n")[0][:110]
    try:
        if device == "cuda" or op.name.startswith(SHAPES_ONLY):
            assert layouts(got) == layouts(expected), f"{layouts(got)} for {layouts(expected)}"
        else:
            torch.testing.assert_close(got, expected, equal_nan=True, rtol=1e-4, atol=1e-4)
    except (AssertionError, TypeError) as error:
        return "differs", " ".join(str(error).split())[:160]
    return "agrees", ""


def sweep(device, names=(), every=1, dtype=torch.float32):
    """The count of each verdict, and the causes of each operator's failures."""
    counts, causes = Counter(), defaultdict(Counter)
    ops = [op for op in op_db if op.supports_dtype(dtype, "cpu")]
    for op in [op for op in ops if op.name in names] if names else ops[::every]:
        torch.manual_seed(0)
        for sample in list(op.sample_inputs("cpu", dtype, op.supports_autograd)):
            if found := verdict(op, sample, device):
                counts[found[0]] += 1
                if found[0] != "agrees":
                    causes[op.full_name][found] += 1
    return counts, causes


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--backing", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    is_dry = torch.cuda.is_available() and "dry" in torch.cuda.get_device_name()
    if not is_dry:
        headrace.torch.register_device(arguments.backing)
    device, dtype = "cuda" if is_dry else "headrace", getattr(torch, arguments.dtype)
    counts, causes = sweep(device, arguments.names, arguments.every, dtype)
    for name, found in causes.items():
        for kind in {kind for kind, _ in found}:
            count = sum(n for (each, _), n in found.items() if each == kind)
            print(f"{name}: {count} {kind}: {next(text for each, text in found if each == kind)}")
    share = counts["agrees"] / counts.total()
    print(f"{share:.2%} of {counts.total():,} samples agree: {dict(counts)}")
    return share < 0.95 or (counts["differs"] > 0 and not is_dry)


if __name__ == "__main__":
    sys.exit(main())
