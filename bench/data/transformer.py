"""Trains a small transformer with PyTorch on the CPU, and records that as a sample trace."""

import torch
from torch import nn

from headrace import allocators, trace

WORDS, WIDTH, HEADS, LAYERS, BATCH = 16384, 384, 6, 4, 8
LENGTHS = (160, 224, 192, 320, 128, 288)  # of each step's sequences


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def attention(self, x):
        q, k, v = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
        return self.merge((weights @ v).transpose(1, 2).flatten(2))

    def feed_forward(self, x):
        return self.down(nn.functional.gelu(self.up(x)))

    def forward(self, x):
        x = x + self.attention(self.norms[0](x))
        return x + self.feed_forward(self.norms[1](x))


def make_model():
    layers = (Layer() for _ in range(LAYERS))
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.Linear(WIDTH, WORDS))


def loss_of(model, words):
    return nn.functional.cross_entropy(model(words).flatten(0, 1), words.flatten())


def backward(loss):
    loss.backward()


def update(optimizer):
    optimizer.step()
    optimizer.zero_grad()


def train():
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters())
    for length in LENGTHS:
        backward(loss_of(model, torch.randint(WORDS, (BATCH, length))))
        update(optimizer)
        trace.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    allocators.use_for_torch(min_size=1)
    with trace.record("transformer.hrtrace"):
        train()

# The sample's stacks give this file's line numbers, and its types come from an optional package.
# mypy: ignore-errors
