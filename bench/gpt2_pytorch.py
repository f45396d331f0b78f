"""GPT-2's decoding in PyTorch eager, on any device, from the weights that Headrace is given."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from config import Activation
from step import Model

torch: Any = importlib.import_module("torch")
functional = torch.nn.functional

Layer = Callable[[Any], Any]

# Each has its name in transformers, and its function.
ACTIVATIONS: dict[Activation, tuple[str, Layer]] = {
    Activation.GELU_TANH: ("gelu_pytorch_tanh", partial(functional.gelu, approximate="tanh")),
    Activation.GELU_ERF: ("gelu", functional.gelu),
    Activation.RELU: ("relu", functional.relu),
}


# Which library and layout multiply fastest depends on the device. `weight` is outputs x inputs.


def blas_by_outputs(weight: Any, bias: Any) -> Layer:
    return partial(functional.linear, weight=weight.contiguous(), bias=bias)


def blas_by_inputs(weight: Any, bias: Any) -> Layer:
    return partial(functional.linear, weight=weight.T.contiguous().T, bias=bias)


def onednn(weight: Any, bias: Any) -> Layer:
    packed = weight.contiguous().to_mkldnn()
    return lambda x: functional.linear(x.to_mkldnn(), packed, bias).to_dense()


class Peer:
    """A model on one of PyTorch's devices. Each way to decode has a cache, and no generate()."""

    def __init__(self, model: Model, device: str, prompt: list[int]) -> None:
        self.config, self.device, self.prompt = model.config, device, prompt
        self.weight = cache(lambda *key: torch.tensor(model.tensor(*key), device=device))

    def ways(self) -> dict[str, Callable[[int], Iterator[int]]]:
        has_onednn = self.device == "cpu" and torch.backends.mkldnn.is_available()
        makers = [blas_by_outputs, blas_by_inputs] + [onednn] * has_onednn
        ways = {f"bare operators, {make.__name__}": self.bare(make) for make in makers}
        if importlib.util.find_spec("transformers"):
            ways["transformers"] = self.through_transformers()
        return {name: torch.inference_mode()(way) for name, way in ways.items()}

    def head(self) -> Any:
        name = "wte.weight" if self.config.tied_embeddings else "lm_head.weight"
        return self.weight(name, self.config.vocabulary, self.config.width)

    def through_transformers(self) -> Callable[[int], Iterator[int]]:
        transformers, config = importlib.import_module("transformers"), self.config
        fields = transformers.GPT2Config(
            vocab_size=config.vocabulary,
            n_positions=config.context,
            n_embd=config.width,
            n_inner=config.inner_width,
            n_layer=config.layers,
            n_head=config.heads,
            layer_norm_epsilon=config.epsilon,
            activation_function=ACTIVATIONS[config.activation][0],
            scale_attn_weights=config.scale_by_head_size,
            scale_attn_by_inverse_layer_idx=config.scale_by_layer,
            bos_token_id=None,
            eos_token_id=None,
        )
        with torch.device("meta"):
            model = transformers.GPT2LMHeadModel(fields).eval()
        body = model.transformer
        weights = {name: self.weight(name, *each.shape) for name, each in body.named_parameters()}
        body.load_state_dict(weights, assign=True)
        model.lm_head.weight = torch.nn.Parameter(self.head())

        def decode(tokens: int) -> Iterator[int]:
            ids, past = torch.tensor([self.prompt], device=self.device), transformers.DynamicCache()
            for _ in range(tokens):
                ids = model(ids, past, use_cache=True, logits_to_keep=1).logits.argmax(-1)
                yield int(ids)

        return decode

    def bare(self, make: Callable[[Any, Any], Layer]) -> Callable[[int], Iterator[int]]:
        config, weight = self.config, self.weight
        width, inner, activate = config.width, config.inner_width, ACTIVATIONS[config.activation][1]

        def linear(name: str, inputs: int, outputs: int) -> Layer:
            return make(
                weight(f"{name}.weight", inputs, outputs).T, weight(f"{name}.bias", outputs)
            )

        def norm(name: str) -> Layer:
            scale, bias = weight(f"{name}.weight", width), weight(f"{name}.bias", width)
            return lambda x: torch.layer_norm(x, (width,), scale, bias, config.epsilon)

        blocks = [
            (
                norm(f"h.{i}.ln_1"),
                linear(f"h.{i}.attn.c_attn", width, 3 * width),
                config.attention_scale(i),
                linear(f"h.{i}.attn.c_proj", width, width),
                norm(f"h.{i}.ln_2"),
                linear(f"h.{i}.mlp.c_fc", width, inner),
                linear(f"h.{i}.mlp.c_proj", inner, width),
            )
            for i in range(config.layers)
        ]
        words = weight("wte.weight", config.vocabulary, width)
        positions = weight("wpe.weight", config.context, width)
        last_norm, head = norm("ln_f"), make(self.head(), None)

        def decode(tokens: int) -> Iterator[int]:
            shape = 2, 1, config.heads, len(self.prompt) + tokens, config.head_size
            pasts = [torch.empty(shape, device=self.device) for _ in blocks]
            ids, start = torch.tensor(self.prompt, device=self.device), 0
            for _ in range(tokens):
                end = start + len(ids)
                x = words[ids] + positions[start:end]
                for block, past in zip(blocks, pasts, strict=True):
                    first_norm, project, scale, mix, second_norm, widen, narrow = block
                    qkv = project(first_norm(x))
                    qkv = qkv.view(1, len(ids), 3, config.heads, -1).permute(2, 0, 3, 1, 4)
                    past[..., start:end, :] = qkv[1:]
                    keys, values = past[..., :end, :]
                    y = functional.scaled_dot_product_attention(
                        qkv[0], keys, values, is_causal=start == 0, scale=scale
                    )
                    x += mix(y.transpose(1, 2).reshape(x.shape))
                    x += narrow(activate(widen(second_norm(x))))
                ids, start = head(last_norm(x[-1:])).argmax(-1), end
                yield int(ids)

        return decode
