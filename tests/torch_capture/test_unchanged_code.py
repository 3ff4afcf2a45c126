"""Ordinary CUDA code runs, what cannot be modelled is named, and PyTorch is left as it was."""

import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.cuda import Event, Stream, current_stream, is_available, stream

import ordain

X = "x = torch.ones(4, 4, device='cuda')"


@pytest.mark.parametrize(
    "expression",
    [
        "torch.ones(2).cuda()",
        "torch.ones(2).cuda(0)",
        "torch.ones(2).to(0)",
        "torch.ones(2).to(x)",
        "torch.ones(2).to(x.device, torch.half)",
        "torch.ones(2).to(device=torch.device(0), dtype=torch.long)",
        "torch.ones(2).type_as(x)",
        "torch.ones(2).type(torch.cuda.FloatTensor)",
        "torch.ones(2).type(x.type())",
        "torch.empty(0, device='cuda:0')",
        "torch.randint(5, (2,), device=torch.cuda.current_device())",
        "torch.randn(2, device='cuda', generator=torch.Generator('cuda').manual_seed(1))",
        "torch.tensor([1.0], device='cuda', requires_grad=True)",
        "torch.as_tensor(np.ones(3), device='cuda')",
        "torch.as_tensor(x)",
        "torch.ones_like(torch.ones(2), device='cuda')",
        "torch.rand_like(x)",
        "x.new_tensor([1, 2])",
        "x.new(2, 3)",
        "x.double()",
        "x.to(torch.int8)",
        "x[[0, 1]]",
        "x[torch.tensor([0, 1])]",
        "x * torch.tensor(2.0)",
        "torch.where(x > 0, 1.0, 2.0)",
        "x.max(0).indices",
        "x.to('cpu').to(torch.accelerator.current_accelerator())",
        "torch.vmap(torch.sin)(x)",
        "torch.func.grad(lambda t: t.sin().sum())(x)",
        "nn.Linear(4, 4, device='cuda').weight",
        "nn.Linear(4, 4).to('cuda').half().bias",
        "nn.Linear(4, 4, device='meta').to_empty(device='cuda').weight",
        "nn.Linear(4, 4).to(x).weight",
        "nn.DataParallel(nn.Linear(4, 4))(x)",
        "nn.DataParallel(nn.Linear(4, 4))(torch.ones(2, 4))",
        "torch.autograd.grad(nn.DataParallel(nn.Linear(4, 4))(x.requires_grad_()).sum(), x)[0]",
        "x.share_memory_()",
        "torch.cuda.FloatTensor(2, 3)",
        "torch.cuda.LongTensor([1, 2])",
        "nn.functional.dropout(x)",
        "__import__('copy').deepcopy(x)",
        "__import__('copy').deepcopy(nn.Linear(2, 2).cuda()).weight",
        "__import__('pickle').loads(__import__('pickle').dumps(x))",
    ],
)
def test_this_is_on_the_gpu(judge, expression):
    check = "assert y.is_cuda and not y.is_cpu and str(y.device) == 'cuda:0' and y.get_device() == 0"
    verdict = judge(X, f"y = {expression}", check)
    assert verdict.status == "proved", verdict


@pytest.mark.parametrize(
    ("expression", "pinned"),
    [
        ("x.cpu()", False),
        ("torch.full((2,), x[0, 0])", False),
        ("torch.ones(2).new_empty(3, pin_memory=True)", True),
        ("x.to(torch.ones(1))", False),
        ("x.to('cpu', non_blocking=True)", True),
        ("torch.zeros_like(x, device='cpu')", False),
        ("torch.empty_like(x, device='cpu', pin_memory=True)", True),
        ("torch.ones(2).pin_memory()", True),
        ("torch.ones(2).pin_memory() + 1", False),
        ("torch.tensor([1], pin_memory=True)", True),
        ("next(iter(torch.utils.data.DataLoader(range(4), pin_memory=True)))", True),
        ("next(iter(torch.utils.data.DataLoader(range(4), pin_memory=True, num_workers=1)))", True),
    ],
)
def test_this_is_on_the_host(judge, expression, pinned):
    assert judge(X, f"y = {expression}", f"assert y.device.type == 'cpu' and y.is_pinned() == {pinned}")


@pytest.mark.parametrize(
    "optimizer",
    ["SGD(p, 0.1, momentum=0.9)", "Adam(p)", "Adam(p, foreach=False)", "AdamW(p, fused=True)", "RMSprop(p)"],
)
def test_training_on_one_stream_is_proved(judge, optimizer):
    verdict = judge(f"""
        model = nn.Sequential(
            nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten(),
            nn.Dropout(), nn.Linear(8, 3),
        ).to("cuda" if torch.cuda.is_available() else "cpu")
        p = list(model.parameters())
        optimizer, scaler = torch.optim.{optimizer}, torch.amp.GradScaler()
        for _ in range(2):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                scores = model(torch.randn(4, 1, 6, 6).cuda())
                loss = nn.functional.cross_entropy(scores, torch.tensor([0, 1, 2, 0]).cuda())
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        model.load_state_dict({{key: value.cpu() for key, value in model.state_dict().items()}})
    """)
    assert verdict.status == "proved", verdict


def test_sequence_models_run(judge):
    verdict = judge("""
        tokens = nn.Embedding(9, 8).cuda()(torch.randint(9, (2, 5), device="cuda"))
        hidden = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).cuda()(tokens)
        packed = nn.utils.rnn.pack_padded_sequence(hidden, [5, 3], batch_first=True)
        out, lengths = nn.utils.rnn.pad_packed_sequence(nn.LSTM(8, 4).cuda()(packed)[0])
        assert out.is_cuda and not lengths.is_cuda
        out.sum().backward()
    """)
    assert verdict.status == "proved", verdict


def test_the_rest_of_torch_cuda_answers(judge):
    assert judge("""
        torch.manual_seed(0); torch.cuda.set_device(0); torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.device_count() == 1 and torch.cuda.get_device_name()
        assert torch.cuda.is_bf16_supported() and torch.cuda.get_arch_list() and torch.cuda.memory_summary()
        torch.cuda.set_per_process_memory_fraction(0.5)
        assert torch.cuda.Stream.priority_range() == side.priority_range()
        assert isinstance(side, torch.cuda.Stream) and isinstance(side, torch.Stream) and side != main
        with torch.cuda.device(0), torch.cuda.nvtx.range("step"), torch.device("cuda"):
            assert torch.ones(2).is_cuda and torch.tensor([1]).is_cuda
        torch.cuda.set_stream(side)
        assert torch.accelerator.current_stream() == side
        with torch.Stream(device="cuda") as other:
            assert torch.cuda.current_stream() == other
        torch.set_default_device("cuda")
        assert nn.Linear(2, 2).weight.is_cuda and torch.cuda.memory_allocated() >= 0
    """)
    assert torch.ones(1).device.type == "cpu"


def test_names_imported_before_the_capture_work():
    with ordain.torch.capture() as trace:
        assert is_available()
        x, side, done = torch.ones(2, device="cuda"), Stream(), Event()
        done.record(current_stream())
        with stream(side):
            done.wait()
            x.zero_()
    assert isinstance(trace, ordain.Trace)
    assert ordain.check(trace)


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("x.data_ptr()", "raw pointer"),
        ("side.cuda_stream", "raw stream"),
        ("torch.cuda.ExternalStream(7)", "ExternalStream"),
        ("class Mine(torch.cuda.Event): pass\nMine()", "subclass Mine"),
        ("import multiprocessing as mp; p = mp.Process(target=int); p.start(); p.join()", "process"),
        ("torch.cuda.cudart().cudaHostRegister(0, 0, 0)", "cudaHostRegister"),
        (
            "try: torch.export.export(nn.Linear(4, 4).cuda(), (x,))\nexcept NotImplementedError: pass",
            "torch.export",
        ),
        ("x.to_sparse()", "sparse"),
        ("x + torch.ones(4, 4)", "both CPU and GPU"),
        ("h = torch.ones(4, 4).pin_memory(); a = h.numpy(); h.copy_(x, non_blocking=True)", "NumPy"),
        (
            """
            import torch.distributed as dist
            from torch.testing._internal.distributed.fake_pg import FakeStore
            dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
            try: dist.all_reduce(x)
            finally: dist.destroy_process_group()
            """,
            "collective",
        ),
    ],
)
def test_what_is_not_modelled_is_named(judge, lines, named):
    verdict = judge(X, lines)
    assert verdict.status == "unknown"
    assert named in verdict.reason


@pytest.mark.parametrize(
    "moved",
    [
        "nn.Linear(2, 2).to(1).weight",
        "nn.Linear(2, 2).to(device=1, dtype=torch.half).weight",
        "torch.ones(2).to(np.int64(1))",
        "torch.ones(2, device=torch.device(1))",
        "torch.ones(2, device=torch.device(device=1))",
    ],
)
def test_a_number_means_a_gpu(judge, moved):
    assert judge(f"assert str({moved}.device) == 'cuda:1'").status == "proved"


def test_the_profiler_asks_for_no_cuda_events(judge, capfd):
    start = "from torch.profiler import ProfilerActivity as on, profile"
    assert judge(X, start, "with profile(activities=[on.CPU, on.CUDA]): x + 1")
    assert "CUDA event" not in capfd.readouterr().err


def test_races_count_only_up_to_something_that_may_order_streams(judge):
    race = "with side: x.zero_()"
    assert judge(X, "side.cuda_stream", race).status == "unknown"
    assert judge(X, race, "side.cuda_stream").status == "violated"
    assert judge(X, "x.data_ptr()", race).status == "violated"


def test_a_thread_that_cannot_be_watched_is_named(judge):
    started, over = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (started.set(), over.wait()))
    thread.start()
    started.wait()
    try:
        assert "started before the capture" in judge(X).reason
    finally:
        over.set()
        thread.join()


def test_no_cuda_work_is_not_a_proof(judge):
    verdict = judge("torch.ones(3).sum()")
    assert verdict.status == "unknown" and "no CUDA work" in verdict.reason


def test_a_proof_says_that_it_covers_one_run(judge):
    assert "that run only" in judge(X).assumptions[0]


def snapshot():
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "torch"]
    classes = [torch.Tensor, torch.UntypedStorage, torch.nn.Module, Stream, Event, torch.cuda.CUDAGraph]
    owners = [
        *modules,
        *classes,
        torch.cuda.graph,
        torch.ScriptFunction,
        threading.Thread,
        ThreadPoolExecutor,
        *(threading, threading.Event, queue, queue.Queue, torch.autograd.Function),
    ]
    return {(id(owner), key): id(value) for owner in owners for key, value in vars(owner).items()}


@pytest.mark.parametrize("error", [ValueError("bad batch"), KeyboardInterrupt(), SystemExit(4)])
def test_everything_is_restored_after_an_exception(error):
    available = is_available()
    with ordain.torch.capture():
        torch.ones(2, device="cuda")
    before = snapshot()
    with pytest.raises(type(error)), ordain.torch.capture() as trace, stream(Stream()):
        x = torch.nn.DataParallel(torch.nn.Identity())(torch.ones(2))
        raise error
    assert snapshot() == before
    assert is_available() == available and not x.is_cuda
    assert torch._C._len_torch_function_stack() == torch._C._len_torch_dispatch_stack() == 0
    verdict = ordain.check(trace)
    assert verdict.status == "unknown" and type(error).__name__ in verdict.reason


def test_captures_do_not_nest():
    with ordain.torch.capture() as trace:
        with pytest.raises(ordain.InputError, match="already running"), ordain.torch.capture():
            pass
        torch.ones(2, device="cuda")
    assert ordain.check(trace)
