"""Jobs that are written for CUDA, to compare a dry run with a real one.

Usage: cuda_jobs.py [NAME...]. It prints a line of JSON with each job's peaks over three steps.
"""

import gc
import importlib
import json
import sys
from functools import partial

import torch
from torch import nn
from torch.nn import functional
from torch.optim import SGD, Adafactor, Adam, AdamW, RMSprop

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
FusedAdamW, Momentum = partial(AdamW, fused=True), partial(SGD, lr=0.01, momentum=0.9)


def training(model, loss, make_optimizer, autocast=None, clips=False):
    optimizer = make_optimizer([each for each in model.parameters() if each.requires_grad])
    scaler = torch.amp.GradScaler("cuda", enabled=autocast is F16)

    def step():
        with torch.autocast("cuda", dtype=autocast or BF16, enabled=autocast is not None):
            value = loss()
        scaler.scale(value).backward()
        if clips:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        value.item()

    return step


def tokens(*shape):
    return torch.randint(5, 90, shape, device="cuda")


def hugging_face(model, config, **options):
    transformers = importlib.import_module("transformers")
    with torch.device("cuda"):
        return getattr(transformers, model)(getattr(transformers, config)(**options))


def llama(dtype, groups=8):
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "max_position_embeddings": 4096}
    heads = {"num_attention_heads": 8, "num_key_value_heads": groups}
    made = hugging_face("LlamaForCausalLM", "LlamaConfig", num_hidden_layers=2, **sizes, **heads)
    return made.to(dtype)


def gpt2():
    return hugging_face("GPT2LMHeadModel", "GPT2Config", n_layer=2)


def bert():
    return hugging_face("BertForMaskedLM", "BertConfig", num_hidden_layers=2)


def language(model, shape, *options, padding=None):
    x = tokens(*shape)
    inputs = {"input_ids": x, "labels": x}
    if padding is not None:
        inputs["attention_mask"] = torch.ones_like(x)
        inputs["attention_mask"][0, shape[1] - padding :] = 0
    return training(model.train(), lambda: model(**inputs).loss, *options)


def checkpointed(model):
    model.gradient_checkpointing_enable()
    return model


def t5():
    options = {"num_layers": 2, "decoder_start_token_id": 0}
    return hugging_face("T5ForConditionalGeneration", "T5Config", **options)


def mixtral():
    sizes = {"vocab_size": 8000, "hidden_size": 512, "intermediate_size": 1024}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    made = hugging_face(
        "MixtralForCausalLM", "MixtralConfig", num_hidden_layers=2, **sizes, **heads
    )
    return made.to(BF16)


def generating(**options):
    model, x = llama(BF16, groups=4).eval(), tokens(8, 1024)
    options |= {"max_new_tokens": 3, "min_new_tokens": 3, "pad_token_id": 0}
    return lambda: model.generate(x, attention_mask=torch.ones_like(x), **options)


def vision(name, batch, make_optimizer=None, autocast=None, layout=None):
    """Without an optimizer it only infers."""
    models = importlib.import_module("torchvision.models")
    with torch.device("cuda"):
        is_vit = name == "vit"
        model = models.VisionTransformer(224, 16, 2, 12, 768, 3072) if is_vit else None
        model = model or models.get_model(name)
        x, y = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    if layout:
        model, x = model.to(memory_format=layout), x.contiguous(memory_format=layout)
    if not make_optimizer:
        return torch.no_grad()(lambda: model.eval()(x).argmax(1))
    return training(model, lambda: functional.cross_entropy(model(x), y), make_optimizer, autocast)


def lstm():
    with torch.device("cuda"):
        embed, recur = (
            nn.Embedding(10000, 512),
            nn.LSTM(512, 1024, 2, dropout=0.2, batch_first=True),
        )
        head = nn.Linear(1024, 10000)
    x = tokens(32, 128)

    def loss():
        return functional.cross_entropy(head(recur(embed(x))[0]).flatten(0, 1), x.flatten())

    return training(nn.ModuleList([embed, recur, head]), loss, Adam, clips=True)


def encoder():
    with torch.device("cuda"):
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 2)
        x = torch.randn(16, 512, 512)
    return training(model, lambda: functional.mse_loss(model(x), x), RMSprop)


JOBS = {
    "llama_bf16": lambda: language(llama(BF16), (2, 2048), AdamW),
    "llama_amp_gqa_pad": lambda: language(
        llama(F32, 2), (2, 1024), FusedAdamW, BF16, True, padding=3
    ),
    "llama_fp32_gqa": lambda: language(llama(F32, 2), (2, 1024), AdamW),
    "llama_checkpoint": lambda: language(checkpointed(llama(BF16, 2)), (2, 2048), AdamW, padding=0),
    "gpt2_fp32": lambda: language(gpt2(), (4, 512), AdamW, None, True),
    "gpt2_fp16": lambda: language(gpt2(), (4, 1024), AdamW, F16, True),
    "bert_fp32_pad": lambda: language(bert(), (8, 384), AdamW, padding=3),
    "bert_amp": lambda: language(bert(), (16, 256), FusedAdamW, BF16, padding=0),
    "t5": lambda: language(t5(), (8, 256), Adafactor),
    "mixtral": lambda: language(mixtral(), (4, 1024), AdamW),
    "generate_greedy": partial(generating, do_sample=False),
    "generate_sample": partial(generating, do_sample=True, top_k=50, top_p=0.9, temperature=0.7),
    "generate_beams": partial(generating, num_beams=2),
    "resnet18_fp32": partial(vision, "resnet18", 64, Momentum),
    "resnet50_fp32": partial(vision, "resnet50", 32, Momentum),
    "resnet50_amp": partial(vision, "resnet50", 32, Momentum, F16),
    "resnet50_amp_last": partial(vision, "resnet50", 32, Momentum, BF16, torch.channels_last),
    "resnet50_infer": partial(vision, "resnet50", 64),
    "mobilenet": partial(vision, "mobilenet_v3_large", 32, Momentum),
    "convnext": partial(vision, "convnext_tiny", 16, AdamW, BF16),
    "vgg": partial(vision, "vgg11", 16, Momentum),
    "vit_amp": partial(vision, "vit", 64, AdamW, BF16),
    "vit_fp32": partial(vision, "vit", 32, AdamW),
    "vit_infer": partial(vision, "vit", 64),
    "lstm": lstm,
    "encoder": encoder,
}


def measure(name):
    gc.collect()
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    step = JOBS[name]()
    for _ in range(3):
        step()
    return {"name": name, "peak": torch.cuda.memory_stats()["requested_bytes.all.peak"] - before}


if __name__ == "__main__":
    for each in sys.argv[1:] or JOBS:
        print(json.dumps(measure(each)), flush=True)
