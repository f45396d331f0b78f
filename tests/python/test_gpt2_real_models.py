"""The GPT-2 example against transformers, on published models, which these tests download.

They use the default device, which HEADRACE_DEVICE names.
"""

import numpy as np
import pytest

from gpt2_support import logits_of_each_step

# isort: split
from checkpoint import Checkpoint
from decoder import Decoder

pytestmark = pytest.mark.real_models

TOKENS = 32
PROMPTS = [
    "Hello",
    "def fibonacci(n):\n    # naïve, 再帰\n",
    "The mill stood where the valley narrowed, and a stone channel brought the water to its wheel. "
    * 4
    + "One spring morning, the miller",
]


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_tokens_and_logits_equal_those_of_transformers(name):
    import torch
    import transformers

    their_model = transformers.GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    checkpoint = Checkpoint(name)
    decoder = Decoder(checkpoint)

    for text in PROMPTS:
        prompt = checkpoint.tokenizer().encode(text).ids
        inputs = their_tokenizer(text, return_tensors="pt")
        assert prompt == inputs.input_ids[0].tolist()
        theirs = their_model.generate(
            **inputs,
            max_new_tokens=TOKENS,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens = list(decoder.generate(prompt, TOKENS))
        assert tokens == theirs.sequences[0, len(prompt) :].tolist()
        logits = logits_of_each_step(decoder, prompt, len(tokens))
        difference = np.abs(logits - torch.cat(theirs.logits).numpy()).max()
        print(f"{name}, {len(prompt)} + {len(tokens)} tokens: logits differ by {difference:.1e}")
        assert difference < 1e-3
