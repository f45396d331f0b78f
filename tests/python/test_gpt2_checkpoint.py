"""The GPT-2 example reads the kinds of file that real checkpoints come in."""

import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

from gpt2_support import RandomModel, assert_matches_numpy

# isort: split
from checkpoint import Checkpoint
from decoder import Decoder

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
def test_weight_formats(tmp_path, cpu, save):
    model = RandomModel()
    folder = model.save(tmp_path)
    model.weights = save(tmp_path, model.weights)
    assert_matches_numpy(Decoder(Checkpoint(folder), cpu), model, [5, 200, 17], 3)


def test_both_kinds_of_tokenizer_file_agree(tmp_path):
    folder, text = RandomModel().save(tmp_path), "the end<|endoftext|> é"
    tokenizer = Checkpoint(folder).tokenizer()
    tokens = tokenizer.encode(text).ids
    assert tokens.count(tokenizer.token_to_id("<|endoftext|>")) == 1
    assert tokenizer.decode(tokens, skip_special_tokens=False) == text

    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=30)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "vocab.json").unlink()
    assert Checkpoint(folder).tokenizer().encode(text).ids == tokens
