"""The GPT-2 example's kernels and graph, against NumPy on small random models."""

import json
import struct

import numpy as np
import pytest
from gpt2_support import (
    SMALL,
    logits_of_each_step,
    random_weights,
    reference_logits,
    softmax,
    write_model,
)
from safetensors.numpy import save_file

# isort: split
from checkpoint import Checkpoint
from config import InputError
from decoder import Decoder
from step import BATCH

PROMPT = [5, 200, 17]


def load(folder, device, config=SMALL, weights=None):
    return Decoder(
        Checkpoint(write_model(folder, config, weights or random_weights(config))), device
    )


def assert_matches_numpy(decoder, config, weights, prompt, count):
    tokens = list(decoder.generate(prompt, count))
    expected = reference_logits(config, weights, prompt + tokens[:-1])[len(prompt) - 1 :]
    np.testing.assert_allclose(logits_of_each_step(decoder, prompt, count), expected, atol=1e-4)
    assert tokens == expected.argmax(-1).tolist()


def random_prompt(config, length):
    return np.random.default_rng(length).integers(config["vocab_size"], size=length).tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_embd": 39, "n_head": 3, "n_inner": 45, "n_layer": 3, "vocab_size": 4999},
        {"n_embd": 150, "n_head": 1, "n_layer": 1},  # a head wider than a page, and than a group
        {"n_embd": 128, "n_head": 2, "n_layer": 1},
        {"n_embd": 3, "n_head": 3, "vocab_size": 2},
        {"activation_function": "gelu"},
        {"activation_function": "relu"},
        {"layer_norm_epsilon": 0.1},
        {"scale_attn_weights": False},
        {"scale_attn_by_inverse_layer_idx": True},
        {"tie_word_embeddings": False},
    ],
    ids=str,
)
def test_sizes_and_options(tmp_path, device, options):
    config = SMALL | options
    weights = random_weights(config)
    decoder = load(tmp_path, device, config, weights)
    assert_matches_numpy(decoder, config, weights, random_prompt(config, 5), 6)


def test_prompts_of_any_length_up_to_a_full_context(tmp_path, device):
    config = SMALL | {"n_positions": 139}
    weights = random_weights(config)
    decoder = load(tmp_path, device, config, weights)
    # The longest comes first, so that the others find its leavings in the cache.
    for length in (135, 2 * BATCH - 2, BATCH + 1, BATCH, 1):
        assert_matches_numpy(decoder, config, weights, random_prompt(config, length), 4)


def test_no_step_goes_past_the_context(tmp_path, device):
    decoder = load(tmp_path, device)
    with pytest.raises(InputError, match="not been started"):
        decoder.advance()
    decoder.start(random_prompt(SMALL, SMALL["n_positions"] - 1))
    with pytest.raises(InputError, match="fills the model's context"):
        decoder.advance()


def constant_logits(logits):
    """A model that gives these logits whatever it reads."""
    config = SMALL | {"vocab_size": len(logits), "tie_word_embeddings": False, "n_layer": 1}
    weights = random_weights(config)
    weights["ln_f.weight"][:] = 0
    weights["ln_f.bias"][:] = np.arange(config["n_embd"]) == 0
    weights["lm_head.weight"][:, 0] = logits
    return config, weights


@pytest.mark.parametrize("best", [[0], [4999], [2047, 2048], [2100, 2101, 4500]], ids=str)
def test_the_first_of_the_best_tokens_is_chosen(tmp_path, device, best):
    logits = np.full(5000, -7.0)
    logits[best] = -3.0
    decoder = load(tmp_path, device, *constant_logits(logits))
    assert list(decoder.generate([1], 2)) == [best[0]] * 2


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_logit_that_is_not_finite_is_reported(tmp_path, device, bad):
    logits = np.arange(3000.0)
    logits[100] = bad
    decoder = load(tmp_path, device, *constant_logits(logits))
    with pytest.raises(InputError, match="not finite"):
        list(decoder.generate([1], 5))
    decoder.stream.synchronize()


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_samples_follow_the_softmax(tmp_path, device, temperature):
    logits = np.array([1.0, 0.0, -0.5, 0.7, 0.2])
    decoder = load(tmp_path, device, *constant_logits(logits))
    tokens = [token for seed in range(25) for token in decoder.generate([1], 40, temperature, seed)]
    expected = len(tokens) * softmax(logits / temperature)
    chi_square = ((np.bincount(tokens, minlength=5) - expected) ** 2 / expected).sum()
    assert chi_square < 18.5  # exceeded one time in 1,000, with four degrees of freedom


def test_the_seed_decides_a_sample_and_leaves_nothing_behind(tmp_path, device):
    decoder = load(tmp_path, device)
    greedy = list(decoder.generate(PROMPT, 12))
    first, other, again = (list(decoder.generate(PROMPT, 12, 1.0, s)) for s in (1, 2**32 - 1, 1))
    assert first == again
    assert len({tuple(first), tuple(other), tuple(greedy)}) == 3
    assert list(decoder.generate(PROMPT, 12)) == greedy


def test_generation_stops_after_the_token_that_ends_a_text(tmp_path, device):
    tokens = list(load(tmp_path, device).generate(PROMPT, 20))
    end = tokens.index(tokens[6]) + 1
    decoder = load(tmp_path, device, SMALL | {"eos_token_id": tokens[6]})
    for _ in range(2):  # the second time, steps that were queued past the end come first
        assert list(decoder.generate(PROMPT, 20)) == tokens[:end]


# Each of these saves the weights as some real checkpoints do, and returns the values it kept.


def save_with_prefix(folder, weights):
    mask = {"transformer.h.0.attn.bias": np.ones((1, 1, 4, 4), np.uint8)}
    named = {f"transformer.{name}": values for name, values in weights.items()}
    save_file(named | mask, folder / "model.safetensors")
    return weights


def save_head_for_embedding(folder, weights):
    named = {name.replace("wte", "lm_head"): values for name, values in weights.items()}
    save_file(named, folder / "model.safetensors")
    return weights


def save_float16(folder, weights):
    halves = {name: values.astype(np.float16) for name, values in weights.items()}
    save_file(halves, folder / "model.safetensors")
    return halves


def save_bfloat16(folder, weights):
    header, data = {}, b""
    for name, values in weights.items():
        start, data = len(data), data + values.view("<u2")[..., 1::2].tobytes()
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return {name: (v.view(np.uint32) & 0xFFFF0000).view(np.float32) for name, v in weights.items()}


def save_shards(folder, weights):
    (folder / "model.safetensors").unlink()
    shard_of = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        save_file({k: v for k, v in weights.items() if shard_of[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    return weights


@pytest.mark.parametrize(
    "save", [save_with_prefix, save_head_for_embedding, save_float16, save_bfloat16, save_shards]
)
def test_checkpoint_formats(tmp_path, save):
    weights = random_weights(SMALL)
    model = write_model(tmp_path, SMALL, weights)
    kept = save(tmp_path, weights)
    assert_matches_numpy(Decoder(Checkpoint(model), "cpu"), SMALL, kept, PROMPT, 3)
