"""The command line of the GPT-2 example, on a model in a local folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpt2_support import EXAMPLE, SMALL, RandomModel, reference_logits

# isort: split
import generate


@pytest.fixture
def model(tmp_path):
    return RandomModel().save(tmp_path)


@pytest.fixture
def refuse(model, capsys):
    """Returns the one line with which the command refuses its arguments."""

    def run(*arguments):
        assert generate.main(["--model", model, "--prompt", "hi", *arguments]) == 2
        output, errors = capsys.readouterr()
        assert output == ""
        assert errors.count("\n") == 1
        return errors

    return run


def run_script(*arguments, **variables):
    command = [sys.executable, EXAMPLE / "generate.py", *arguments]
    environment = os.environ | variables
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", env=environment, timeout=300, check=False
    )


def test_json_holds_the_new_tokens(model, device):
    result = run_script(
        "--model", model, "--prompt", "the", "--tokens", "7", "--device", str(device), "--json"
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    prompt, tokens = report["prompt_token_ids"], report["token_ids"]
    vocabulary = json.loads(Path(model, "vocab.json").read_text())
    assert prompt == [vocabulary["t"], vocabulary["he"]]
    expected = reference_logits(RandomModel(), prompt + tokens)[1:8].argmax(-1)
    assert tokens == expected.tolist()
    assert report["tokens_per_second"] > 0
    assert (report["device"], report["captures"], report["end_of_text"]) == (device.name, 1, False)


@pytest.mark.parametrize("tokens", ["1", "40"])
def test_the_text_shown_is_the_prompt_and_its_continuation(model, capsys, tokens):
    arguments = ["--model", model, "--prompt", "naïve", "--tokens", tokens, "--temperature", "2"]
    assert generate.main([*arguments, "--json"]) == 0
    text = json.loads(capsys.readouterr().out)["text"]
    assert generate.main(arguments) == 0
    output, errors = capsys.readouterr()
    assert output == f"naïve{text}\n"
    assert f"[{tokens} new on " in errors


def test_the_end_of_a_text_is_reported(tmp_path, capsys):
    model = RandomModel(eos_token_id=list(range(SMALL["vocab_size"]))).save(tmp_path)
    assert generate.main(["--model", model, "--prompt", "hi", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["token_ids"]) == 1
    assert report["end_of_text"] is True


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "./no/such/folder"], "'./no/such/folder' not found"),
        (["--model", __file__], "no such folder"),
        (["--prompt", ""], "the prompt is empty"),
        (["--prompt", "\udcff"], "not valid UTF-8"),
        (["--prompt", "x" * 49], "context length of 48; shorten the prompt"),
        (["--prompt", "x" * 40, "--tokens", "9"], "context length of 48; ask for at most 8"),
        (["--device", "toaster"], "toaster"),
        (["--device", "cpu:7"], "cpu"),
        (["--tokens", "0"], "--tokens: needs a whole number"),
        (["--tokens", "-3"], "--tokens: needs a whole number"),
        (["--tokens", "2.5"], "--tokens: needs a whole number"),
        (["--temperature", "nan"], "--temperature: needs a number"),
        (["--temperature", "-1"], "--temperature: needs a number"),
        (["--temperature", "1", "--seed", "4294967296"], "--seed: needs a whole number"),
        (["--seed", "1"], "--seed needs a --temperature"),
        (["--colour"], "--colour"),
    ],
)
def test_bad_arguments(refuse, arguments, cause):
    assert cause in refuse(*arguments)


@pytest.mark.parametrize("name", ["nobody/nothing", "not a name", ""])
def test_a_name_that_cannot_be_fetched(tmp_path, name):
    result = run_script("--model", name, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))
    assert result.returncode == 2
    assert result.stderr.startswith(f"generate.py: model {name!r} not found")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "bert"}, "'bert', not 'gpt2'"),
        ({"activation_function": "silu"}, "activation_function is 'silu'"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"n_head": 5}, "no multiple of n_head"),
        ({"num_attention_heads": 5}, "no multiple of n_head"),
        ({"n_layer": "two"}, "n_layer is 'two'"),
        ({"layer_norm_epsilon": -1}, "layer_norm_epsilon is -1"),
        ({"eos_token_id": "end"}, "eos_token_id is 'end'"),
        ({"n_layer": 3}, "lack h.2."),
        ({"tie_word_embeddings": False}, "lack lm_head.weight"),
        ({"n_embd": 64}, "wte.weight has the shape (258, 32), but config.json implies (258, 64)"),
        ({"vocab_size": 10}, "outside the model's vocabulary of 10"),
    ],
)
def test_bad_configurations(refuse, tmp_path, options, cause):
    (tmp_path / "config.json").write_text(json.dumps(SMALL | options))
    assert cause in refuse()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "vocab.json", "merges.txt"])
def test_a_missing_file_is_named(refuse, tmp_path, name):
    (tmp_path / name).unlink()
    assert name in refuse()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "vocab.json"])
def test_a_truncated_file_is_named(refuse, tmp_path, name):
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size // 2)
    assert f"cannot read {tmp_path / name}" in refuse()


def test_integer_weights_are_refused(refuse, tmp_path):
    model = RandomModel()
    model.weights["wpe.weight"] = model.weights["wpe.weight"].astype(np.int8)
    model.save(tmp_path)
    assert "wpe.weight has the type I8" in refuse()
