"""The tests that test_torch_dry.py runs under `headrace run --dry`."""

import io
import math
import resource
import shutil
import socket

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torchvision import datasets, models, transforms

import cuda_jobs

MIB = 1 << 20
BF16, F32 = torch.bfloat16, torch.float32


def randn(*shape, dtype=F32):
    return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)


def added(work):
    """The most that the work adds to the live bytes, and what it leaves."""

    def requested(figure):
        return torch.cuda.memory_stats().get(f"requested_bytes.all.{figure}", 0)

    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    before = requested("current")
    _result = work()
    return requested("peak") - before, requested("current") - before


def resident():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def test_tensors_are_cudas():
    x = torch.ones(2).cuda()
    assert (x.is_cuda, str(x.device), torch.cuda.device_count()) == (True, "cuda:0", 1)
    assert torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory
    side, events = torch.cuda.Stream(), [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.cuda.nvtx.range("side"):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        for each in events:
            each.record()
        x.record_stream(side)
    torch.cuda.current_stream().wait_event(side.record_event(torch.cuda.Event()))
    torch.cuda.synchronize()
    assert events[0].elapsed_time(events[1]) >= 0
    assert isinstance(events[0], torch.cuda.Event)
    assert (side.priority, torch.cuda.Stream(priority=-1).priority) == (0, -1)
    assert torch.cuda.utilization() == 0
    assert torch.ones(2).pin_memory().is_pinned()
    torch.cuda.set_rng_state(torch.cuda.get_rng_state())
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        randn(2, 3) @ randn(2, 3)


@pytest.mark.parametrize(
    ("dtype", "width", "key_heads", "has_mask", "node"),
    [
        (BF16, 64, 8, False, "Flash"),
        (BF16, 100, 2, False, "Slice"),  # of flash attention's result, which is padded
        (BF16, 64, 8, True, "Efficient"),
        (BF16, 512, 8, False, "Efficient"),
        (F32, 64, 8, False, "Efficient"),
        (F32, 64, 2, False, "UnsafeView"),  # the last of plain arithmetic
    ],
)
def test_attention_makes_a_matrix_only_where_cuda_does(dtype, width, key_heads, has_mask, node):
    query, key = (randn(1, heads, 8192, width, dtype=dtype) for heads in (8, key_heads))
    mask = torch.ones(1, 8192, device="cuda", dtype=torch.bool) if has_mask else None

    def attend():
        out = functional.scaled_dot_product_attention(query, key, key, mask, enable_gqa=True)
        out.backward(torch.empty_like(out))
        return type(out.grad_fn).__name__

    assert node in attend()
    matrix = 8 * 8192**2 * query.itemsize
    assert (added(attend)[0] > matrix) == (node == "UnsafeView")
    with sdpa_kernel(SDPBackend.MATH):
        assert added(attend)[0] > matrix


def test_dropout_keeps_a_byte_for_each_element():
    x = randn(MIB)
    assert added(lambda: functional.dropout(x)) == (5 * MIB, 5 * MIB)


def test_autocast_casts_a_weight_once():
    layer, x = nn.Linear(1024, 1024, bias=False).cuda(), randn(1, 1024, dtype=BF16)
    with torch.autocast("cuda", BF16):
        assert (layer(x).dtype, x.softmax(1).dtype) == (BF16, F32)
        assert added(lambda: layer(x)) == (2048, 2048)


def test_an_optimizer_updates_all_its_parameters_at_once():
    parameters = [randn(MIB) for _ in range(4)]
    sum(map(torch.sum, parameters)).backward()
    assert added(torch.optim.Adam(parameters).step) == (48 * MIB, 32 * MIB)


def test_cublas_keeps_a_workspace_for_each_of_the_two_passes():
    x = randn(1, 1)
    torch._C._cuda_clearCublasWorkspaces()
    assert added(lambda: (x @ x).backward())[1] == 2 * 32 * MIB + 4
    assert added(lambda: (x @ x).backward())[1] == 0


def test_kernels_take_the_scratch_that_snapshots_of_real_gpus_show():
    x = randn(4, 1024, 1024).detach()
    assert added(lambda: x.sum((0, 1))) == (32 * MIB + 4096, 4096)
    assert added(lambda: torch._softmax_backward_data(x, x, 2, F32)) == (32 * MIB, 16 * MIB)
    mask = torch.ones(1024, device="cuda", dtype=torch.bool)
    assert added(mask.sum) == (8192 + 8, 8)


def test_masks_and_ids_have_their_real_values():
    ids = torch.tensor([[5, 6, 0], [7, 0, 0]]).cuda()
    mask = ids != 0
    assert not mask.all()
    assert mask.cumsum(1).tolist() == [[1, 2, 2], [1, 1, 1]]
    assert randn(2, 3, 4096)[mask].shape == (3, 4096)
    assert (torch.tensor([[1.0, 2, 5, 6]]).cuda() * 2)[:, 2:].tolist() == [[10, 12]]
    assert ids.unique().tolist() == [0, 5, 6, 7]


def test_unknown_values_are_finite_and_unknown_shapes_are_the_largest():
    x = randn(2048, 2048)
    assert torch.isfinite(x).all()
    assert not torch.isnan(x).any()
    assert math.isfinite(x.mean().log().reciprocal().item())
    assert x[x < 0].shape == (2048 * 2048,)
    assert x[:, :8].topk(2).indices.flatten().bincount().tolist() == [512] * 8
    assert "cuda:0" in str(x[:2, :2])


def test_a_scaler_does_not_skip_the_step():
    weight = randn(8)
    optimizer, scaler = torch.optim.Adam([weight]), torch.amp.GradScaler()
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert optimizer.state
    assert scaler.get_scale() == 65536


def test_a_model_on_the_host_takes_no_memory_even_when_it_is_loaded(tmp_path):
    config = transformers.LlamaConfig(num_hidden_layers=2)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=0, vocab_size=8))
    before = resident()
    model = transformers.LlamaForCausalLM(config)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    model.load_state_dict(torch.load(tmp_path / "model.pt"))
    from safetensors.torch import load_file, save_file

    save_file(model.state_dict(), tmp_path / "model.safetensors")
    model.load_state_dict(load_file(tmp_path / "model.safetensors"))
    size = sum(each.nbytes for each in model.half().parameters())
    assert size > 1 << 30
    assert added(model.cuda)[1] == pytest.approx(size, abs=1024)
    loaded = added(lambda: torch.load(tmp_path / "model.pt", map_location="cuda"))
    assert loaded[1] == 2 * size
    model.cpu()
    assert resident() - before < 100 * MIB


def test_a_save_to_a_stream_takes_no_memory_and_cannot_be_sent():
    stream, ids = io.BytesIO(), torch.arange(5)
    for saved in ids, randn(1 << 30):
        stream.seek(0)
        torch.save(saved, stream)
        stream.seek(0)
        assert stream.getbuffer().nbytes < 4096
        loaded = torch.load(stream)
        assert loaded.shape == saved.shape
        assert loaded.is_cuda or loaded.equal(ids)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
        pytest.raises(PermissionError, match="sends nothing"),
    ):
        client.sendall(stream.getvalue())


def test_a_save_can_be_loaded_and_replaced_but_not_read_to_be_uploaded(tmp_path):
    last, best = tmp_path / "last.pt", tmp_path / "best.pt"
    torch.save(torch.arange(5000), last)
    shutil.copy(last, best)
    with last.open("rb") as file:
        loaded = torch.load(file)
    torch.save(loaded[:2] + 7, last)
    assert (torch.load(last)[0], torch.load(best)[0], loaded[-1]) == (7, 0, 4999)
    small_llama().save_pretrained(tmp_path)
    for path in last, best, tmp_path / "model.safetensors":
        with pytest.raises(PermissionError, match="saves no tensors"):
            path.read_bytes()
    last.write_text("text")
    assert last.read_text() == "text"


def test_a_profile_can_be_exported():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        randn(2).neg()
    profile.export_chrome_trace("profile.json")
    with open("profile.json") as file:
        assert "aten::neg" in file.read()


def test_a_truncated_normal_is_drawn_once():
    weight = randn(1024, 1024)
    assert added(lambda: nn.init.trunc_normal_(weight, std=0.02, a=-0.06, b=0.06)) == (0, 0)


def test_a_whole_graph_need_not_be_compiled():
    assert torch.compile(torch.neg, fullgraph=True)(randn(4)).shape == (4,)


def test_data_on_the_host_is_real():
    table = torch.zeros(MIB, 2)
    table[:, 1] = torch.arange(MIB)
    assert (table * 2)[-1].tolist() == [0, 2 * (MIB - 1)]


def small_llama():
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 2}])
def test_generate_goes_to_its_full_length(options):
    prompt = torch.tensor([[1, 5, 6]]).cuda()
    assert small_llama().cuda().generate(prompt, max_new_tokens=9, **options).shape == (1, 12)


def test_the_trainer_trains_evaluates_and_saves(tmp_path):
    data = [{"input_ids": x, "labels": x} for x in torch.randint(99, (16, 64))]
    options = {"max_steps": 2, "bf16": True, "eval_strategy": "steps", "eval_steps": 1}
    arguments = transformers.TrainingArguments(tmp_path, report_to=[], **options)
    trainer = transformers.Trainer(small_llama(), arguments, None, data, data)
    assert trainer.train().global_step == 2
    assert trainer.model.device.type == "cuda"
    assert len(trainer.optimizer.state) == len(list(trainer.model.parameters()))


def test_a_librarys_operator_is_taken_over_once_it_is_defined():
    @torch.library.custom_op("cases::repeat", mutates_args=(), device_types="cuda")
    def repeat(x: torch.Tensor) -> torch.Tensor:
        raise AssertionError("it would need a GPU")

    repeat.register_fake(lambda x: x.new_empty(2 * len(x)))
    assert repeat(nn.Identity()(randn(4))).shape == (8,)


def test_a_loader_with_workers_feeds_a_vision_model():
    data = datasets.FakeData(32, (3, 224, 224), transform=transforms.ToTensor())
    model = models.resnet18().cuda()
    for x, y in torch.utils.data.DataLoader(data, 16, num_workers=1, pin_memory=True):
        out = model(x.cuda(non_blocking=True))
        functional.cross_entropy(out, y.cuda()).backward()
        assert 0 <= (out.argmax(1) == y.cuda()).sum().item() <= 16
    assert model.conv1.weight.grad.is_cuda


@pytest.mark.parametrize("name", ["mixtral", "lstm", "gpt2_fp16", "resnet50_amp_last"])
def test_other_kinds_of_job_run(name):
    assert cuda_jobs.measure(name)["peak"] > 100 * MIB
