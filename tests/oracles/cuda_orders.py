"""Lines of PyTorch that order the side stream after the main one, and lines that only seem to."""

PRODUCE = """
x = torch.ones(8, device="cuda"); y = torch.arange(8., device="cuda"); event = torch.cuda.Event()
pinned = torch.zeros(8).pin_memory(); mask = y > 1; classes = y.long(); event.record()
"""
CONSUME = "with torch.cuda.stream(side): x.mul_(2)"

ORDERS = [
    "side.wait_stream(main)",
    "side.wait_event(event)",
    "event.wait(side)",
    "with side: event.wait()",
    "side.wait_event(main.record_event())",
    "event.synchronize()",
    "main.synchronize()",
    "torch.cuda.default_stream().synchronize()",
    "torch.cuda.synchronize()",
    "torch.accelerator.synchronize()",
    "torch.accelerator.current_stream().synchronize()",
    "e = torch.Event(); e.record(); side.wait_event(e)",
    "while not event.query(): pass",
    "while not main.query(): pass",
    "while True:\n    if event.query(): break",
    "def done(): return event.query()\nwhile not done(): pass",
    "torch.zeros(classes[1])",
    "y.view(classes[1], -1)",
    "if not event.query(): event.synchronize()",
    "y[0].item()",
    "float(y[0])",
    "bool(y[0])",
    "[1, 2][classes[0]]",
    "y.tolist()",
    "repr(y)",
    "f'{y[0]:.1f}'",
    "y.cpu()",
    "y.to('cpu', torch.float64)",
    "y.numpy(force=True)",
    "y.nonzero()",
    "torch.where(mask)",
    "y[mask]",
    "y[mask] = torch.ones(6, device='cuda')",
    "y.unique()",
    "y.masked_select(mask)",
    "torch.equal(y, y + 1)",
    "torch.allclose(y, y + 1)",
    "pinned.copy_(y)",
    "pinned[0] = y[0]",
    "pinned[:2] = y[0]",
    "y.untyped_storage()[0]",
    "pinned.untyped_storage().copy_(y.untyped_storage())",
    "y.copy_(pinned)",
    "pinned.cuda()",
    "torch.tensor([1.0], device='cuda')",
    "torch.tensor([y[0], y[1]])",
    "import io; torch.save(y, io.BytesIO())",
    "with torch.inference_mode(): y[0].item()",
    "with torch.inference_mode(): y.cpu()",
]
ORDERS_NOTHING = [
    "pass",
    "main.wait_stream(side)",
    "side.synchronize()",
    "event.query()",
    "main.query()",
    "for _ in range(3): main.query()",
    "next((1 for _ in range(100) if event.query()), 0)",
    "event.elapsed_time(event)",
    "x.record_stream(side)",
    "torch.cuda.empty_cache()",
    "pinned.sum().item()",
    "pinned.tolist()",
    "y.cuda()",
    "y.to(x.device)",
    "y.to('cpu', non_blocking=True)",
    "pinned.cuda(non_blocking=True)",
    "torch.zeros(8).cuda(non_blocking=True)",
    "y[:0].cpu()",
    "y[classes]",
    "y[mask] = 0",
    "y[0] = 1",
    "nn.functional.one_hot(classes, 8)",
    "y.repeat_interleave(classes, output_size=28)",
    "torch.equal(y, y[:4])",
    "with torch.cuda.stream(torch.cuda.Stream()): torch.ones(1, device='cuda').item()",
    "w = y.clone().requires_grad_(); w.sum().backward(); nn.utils.clip_grad_norm_([w], 1.0)",
    "w = y.clone().requires_grad_(); w.sum().backward(); torch.optim.Adam([w]).step()",
]

# The same for a job of one rank.
GROUP = """\
import torch.distributed as dist
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
t, u = torch.ones(2, 4, device="cuda")"""
_START = "w = dist.all_reduce(t, async_op=True)"
_BATCH = "(w,) = dist.batch_isend_irecv([dist.P2POp(dist.isend, t, 0), dist.P2POp(dist.irecv, u, 0)])"
_ADD = "lambda done: done.value()[0].add_(1)"
NCCL_ORDERS = [
    f"{_START}\nwith side: w.wait()",
    f"{_START}; w.wait(dist.default_pg_timeout)",
    f"{_START}\nwhile not w.is_completed(): pass",
    f"{_START}\nwith side: w.get_future().wait()",
    f"{_START}\nwith side: w.get_future().then({_ADD}).wait()",
    f"{_BATCH}\nwith side: w.wait()",
    "dist.barrier()",
    "dist.barrier(async_op=True).wait()",
]
NCCL_ORDERS_NOTHING = [
    "dist.all_reduce(t)",
    f"{_START}; w.wait()",
    f"{_START}; w.get_future().wait()",
    f"{_START}; w.get_future().then({_ADD}).wait()",
    f"{_START}\nwith side: w.get_future().value()",
    f"{_BATCH}; w.wait()",
    "with side: dist.all_reduce(t)",
    f"with side: {_START}; w.wait()",
    "with side: dist.barrier()",
]
