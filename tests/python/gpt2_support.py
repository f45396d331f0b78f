"""Small random GPT-2 models, and GPT-2 in NumPy to compare the example with."""

import json
import math
import sys
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2"
sys.path.insert(0, str(EXAMPLE))

from config import Config  # noqa: E402

SMALL = {
    "model_type": "gpt2",
    "vocab_size": 258,
    "n_positions": 48,
    "n_embd": 32,
    "n_head": 2,
    "n_layer": 2,
    "eos_token_id": None,
}


def random_weights(config):
    width = config["n_embd"]
    inner = config.get("n_inner") or 4 * width
    random = np.random.default_rng(0)
    weights = {}

    def add(name, spread, *shape, mean=0.0):
        weights[name] = random.normal(mean, spread, shape).astype(np.float32)

    def add_norm(name):
        add(f"{name}.weight", 0.2, width, mean=1.0)
        add(f"{name}.bias", 0.2, width)

    def add_linear(name, inputs, outputs):
        add(f"{name}.weight", 1.5 / math.sqrt(inputs), inputs, outputs)
        add(f"{name}.bias", 0.2, outputs)

    add("wte.weight", 0.2, config["vocab_size"], width)
    add("wpe.weight", 0.5, config["n_positions"], width)
    for layer in range(config["n_layer"]):
        add_norm(f"h.{layer}.ln_1")
        add_linear(f"h.{layer}.attn.c_attn", width, 3 * width)
        add_linear(f"h.{layer}.attn.c_proj", width, width)
        add_norm(f"h.{layer}.ln_2")
        add_linear(f"h.{layer}.mlp.c_fc", width, inner)
        add_linear(f"h.{layer}.mlp.c_proj", inner, width)
    add_norm("ln_f")
    if not config.get("tie_word_embeddings", True):
        add("lm_head.weight", 0.2, config["vocab_size"], width)
    return weights


class RandomModel:
    """A model in memory, with `options` on top of SMALL."""

    def __init__(self, **options):
        self.fields = SMALL | options
        self.config = Config.parse(self.fields)
        self.weights = random_weights(self.fields)

    def tensor(self, name, *shape):
        assert self.weights[name].shape == shape
        return self.weights[name]

    def save(self, folder):
        """Writes a checkpoint whose tokens are each byte, "he" and the end of a text."""
        # The kernels' tests must run without these, on a GPU machine that has no network.
        from safetensors.numpy import save_file
        from tokenizers.pre_tokenizers import ByteLevel

        words = [*sorted(ByteLevel.alphabet()), "he", "<|endoftext|>"]
        (folder / "config.json").write_text(json.dumps(self.fields))
        (folder / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
        (folder / "merges.txt").write_text("#version: 0.2\nh e\n")
        save_file(self.weights, folder / "model.safetensors")
        return str(folder)


ACTIVATIONS = {
    "gelu_new": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "relu": lambda x: np.maximum(x, 0),
}


def softmax(x):
    odds = np.exp(x - x.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def reference_logits(model, tokens):
    """The logits after each of `tokens`, in double precision and with no cache."""
    config = model.fields
    w = {name: values.astype(np.float64) for name, values in model.weights.items()}
    length, heads = len(tokens), config["n_head"]
    activate = ACTIVATIONS[config.get("activation_function", "gelu_new")]

    def norm(x, name):
        variance = x.var(-1, keepdims=True) + config.get("layer_norm_epsilon", 1e-5)
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(variance) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][:length]
    for layer in range(config["n_layer"]):
        h = f"h.{layer}"
        projected = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        queries, keys, values = projected.reshape(length, 3, heads, -1).transpose(1, 2, 0, 3)
        scores = queries @ keys.transpose(0, 2, 1)
        if config.get("scale_attn_weights", True):
            scores /= math.sqrt(queries.shape[-1])
        if config.get("scale_attn_by_inverse_layer_idx"):
            scores /= layer + 1
        attended = softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf)) @ values
        x = x + linear(attended.transpose(1, 0, 2).reshape(length, -1), f"{h}.attn.c_proj")
        hidden = activate(linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"))
        x = x + linear(hidden, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w.get("lm_head.weight", w["wte.weight"]).T


def logits_of_each_step(decoder, prompt, tokens):
    decoder.start(prompt)
    rows = [decoder.logits()]
    while len(rows) < tokens:
        decoder.advance()
        rows.append(decoder.logits())
    return np.array(rows)


def assert_matches_numpy(decoder, model, prompt, count):
    tokens = list(decoder.generate(prompt, count))
    expected = reference_logits(model, prompt + tokens[:-1])[len(prompt) - 1 :]
    np.testing.assert_allclose(logits_of_each_step(decoder, prompt, count), expected, atol=1e-4)
    assert tokens == expected.argmax(-1).tolist()
