"""What NCCL's and Gloo's calls order on one rank. Each script races without the part between « and »."""

import re

import pytest

from oracles.cuda_orders import CONSUME, GROUP, NCCL_ORDERS, NCCL_ORDERS_NOTHING, PRODUCE
from oracles.ranks import job, outcome

ASYNC = "async_op=True"
BIG = "big = torch.ones(6 * world).cuda()\n"
LIST = "parts = [torch.ones(6).cuda() for _ in range(world)]\n"
BATCH = "dist.batch_isend_irecv([dist.P2POp(dist.isend, x, right), dist.P2POp(dist.irecv, y, left)])"
SCRIPTS = {
    "all_reduce": f"w = dist.all_reduce(x, {ASYNC})\n«w.wait()»\nx + 1",
    "reduce": f"w = dist.reduce(x, 0, {ASYNC})\n«w.wait()»\nx + 1",
    "the root of a broadcast reads": f"w = dist.broadcast(x, 0, {ASYNC})\n«w.wait()»\nrank or x.zero_()",
    "the others write": f"w = dist.broadcast(x, 0, {ASYNC})\n«rank and w.wait()»\nx + 1",
    "all_gather": f"{LIST}w = dist.all_gather(parts, x, {ASYNC})\nx + 1\n«w.wait()»\nparts[0] + 1",
    "all_gather_single": f"{BIG}w = dist.all_gather_single(big, x, {ASYNC})\n«w.wait()»\nx.zero_()",
    "reduce_scatter": f"{LIST}w = dist.reduce_scatter(x, parts, {ASYNC})\n«w.wait()»\nparts[1].zero_()",
    "reduce_scatter_single": f"{BIG}w = dist.reduce_scatter_single(x, big, {ASYNC})\nbig + 1\n«w.wait()»\nx + 1",
    "all_to_all": f"w = dist.all_to_all_single(y, x, {ASYNC})\nx + 1\n«w.wait()»\ny + 1",
    "gather": f"{LIST}w = dist.gather(x, None if rank else parts, 0, {ASYNC})\n«rank or w.wait()»\nparts[1] + 1",
    "scatter": f"{LIST}w = dist.scatter(x, None if rank else parts, 0, {ASYNC})\n«w.wait()»\nx + 1",
    "isend": "w = dist.irecv(x, 0) if rank else dist.isend(x, 1)\n«w.wait()»\nrank or x.zero_()",
    "irecv": "w = dist.irecv(x, 0) if rank else dist.isend(x, 1)\n«rank and w.wait()»\nx + 1",
    "a batch": f"(w,) = {BATCH}\n«w.wait()»\ny + 1",
    "within a batch": f"y = x\n«y = x.clone()»\n{BATCH}[0].wait()",
    "on the current stream": "with side: dist.all_reduce(x)\n«main.wait_stream(side)»\nx + 1",
    "after the current stream only": f"with side: x.zero_()\n«main.wait_stream(side)»\ndist.all_reduce(x, {ASYNC})",
    "wait orders one stream": f"w = dist.all_reduce(x, {ASYNC})\nw.wait()\nwith side: «w.wait(); »x + 1",
    "a timeout blocks the host": f"w = dist.all_reduce(x, {ASYNC})\nw.wait(«dist.default_pg_timeout»)\nwith side: x + 1",
    "polling": f"w = dist.all_reduce(x, {ASYNC})\nw.is_completed()\n«while not w.is_completed(): pass»\nx + 1",
    "a barrier waits for one stream": "with side: x.zero_()«; dist.barrier()»\ndist.barrier()\nx + 1",
    "an asynchronous barrier": f"x.zero_()\nw = dist.barrier({ASYNC})\n«w.wait()»\nwith side: x + 1",
    "a stream for each group": f"""
        other = dist.new_group()
        dist.all_reduce(x, {ASYNC})
        dist.all_reduce(x, group=«None and »other, {ASYNC}).wait()""",
    "a stream for each pair": f"""
        dist.all_reduce(x, {ASYNC})«.wait()»
        dist.recv(y, 0) if rank else dist.send(x, 1)""",
    "tensors are held until wait": f"""
        w = dist.all_reduce(x, {ASYNC})
        with side: w.wait()
        «main.wait_stream(side)»
        del x, w
        torch.zeros(6, device=gpu)""",
    "a synchronous call holds nothing": """
        with side: dist.all_reduce(x)
        «x.record_stream(side)»
        del x
        torch.zeros(6, device=gpu)""",
    "a future": f"f = dist.all_reduce(x, {ASYNC}).get_future()\nf.value()\n«f.wait()»\nx + 1",
    "a callback": f"""
        f = dist.all_reduce(x, {ASYNC}).get_future()
        g = f.then(lambda done: done.value()[0].div_(2))
        f.wait()«; g.wait()»
        x + 1""",
    "a callback does not follow the current stream": f"""
        «y.zero_()»
        f = dist.all_reduce(x, {ASYNC}).get_future()
        y.zero_() if «0 and »1 else None
        f.then(lambda done: done.value()[0].add_(y)).wait()""",
    "a future without devices": """
        f = torch.futures.Future(«devices=[gpu]»)
        with side: f.set_result(x.zero_())
        f.wait() + 1""",
    "collect_all": f"""
        fs = torch.futures.collect_all([dist.all_reduce(x, {ASYNC}).get_future()]).wait()
        «fs[0].wait()»
        x + 1""",
    "coalesced": """
        with dist._coalescing_manager(async_ops=True) as both:
            dist.all_reduce(x); dist.all_reduce(y)
        «both.wait()»
        y + 1""",
    "functional": """
        z = torch.ops._c10d_functional.all_reduce(x, "sum", dist.group.WORLD.group_name)
        «z = torch.ops._c10d_functional.wait_tensor(z)»
        z + 1""",
    "a functional result waits where it is used": """
        z = functional.all_gather_tensor(x, 0, dist.group.WORLD)
        with side: z + 1
        «main.wait_stream(side)»
        z.zero_()""",
    "DTensor": """
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        d = DTensor.from_local(x, init_device_mesh("cuda", (world,)), [Shard(0)])
        with side: d.mul_(2)
        «main.wait_stream(side)»
        d.full_tensor() + 1""",
    "Gloo on the host": f"""
        z = torch.ones(4)
        w = dist.all_reduce(z, group=dist.new_group(backend="gloo"), {ASYNC})
        «w.wait()»
        z + 1""",
    "Gloo on the device": f"""
        w = dist.all_reduce(x, group=dist.new_group(backend="gloo"), {ASYNC})
        «w.wait()»
        x + 1""",
    "DDP waits for the future that its hook returns": f"""
        def hook(_, bucket):
            f = dist.all_reduce(bucket.buffer(), {ASYNC}).get_future().then(lambda done: done.value()[0])
            other = torch.futures.Future(devices=[gpu])
            other.set_result(bucket.buffer())
            return «f or »other
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 2).cuda())
        model.register_comm_hook(None, hook)
        model(x).sum().backward()""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_order_is_there_and_no_more(name, tmp_path):
    assert outcome(job(tmp_path, re.sub("[«»]", "", SCRIPTS[name]))) == "proved"
    assert outcome(job(tmp_path, re.sub("«.*?»", "", SCRIPTS[name]))) == {"race"}


@pytest.mark.parametrize(
    "call", [f"dist.all_reduce(x, {ASYNC})", "dist.irecv(x, 0) if rank else dist.isend(x, 1)"]
)
def test_the_memory_of_a_call_that_nobody_waits_for_is_not_reused(call, tmp_path):
    assert job(tmp_path, f"{call}\ndel x\ntorch.zeros(6, device=gpu)")


@pytest.mark.parametrize("line", NCCL_ORDERS + NCCL_ORDERS_NOTHING)
def test_the_lines_that_the_campaign_runs_on_a_gpu(line, tmp_path):
    verdict = job(
        tmp_path, "\n".join([GROUP.splitlines()[-1], "dist.barrier()", PRODUCE, line, CONSUME]), ranks=1
    )
    assert outcome(verdict) == ("proved" if line in NCCL_ORDERS else {"race"})


def test_sync_batch_norm_gives_the_values_of_the_whole_batch(tmp_path):
    text = """
        torch.manual_seed(0)
        data, weights = torch.randn(2, 5, 3, 2, dtype=torch.float64)
        own = slice(2, 5) if rank else slice(2)
        results = []
        for norm, rows in ((torch.nn.BatchNorm1d, slice(5)), (torch.nn.SyncBatchNorm, own)):
            norm, given = norm(3).double().cuda(), data.cuda().requires_grad_()
            out = norm(given[rows])
            (out * weights[rows].cuda()).sum().backward()
            if rows is own: dist.all_reduce(norm.weight.grad)
            results += [[out if rows is own else out[own], given.grad[own], norm.running_var, norm.weight.grad]]
        assert all(map(torch.allclose, *results))"""
    assert outcome(job(tmp_path, text)) == "proved"
    racy = "norm = torch.nn.SyncBatchNorm(3).cuda(); side.wait_stream(main); norm(x.view(2, 3))\n"
    assert outcome(job(tmp_path, racy + "with side: norm.running_mean + 1")) == {"race"}


@pytest.mark.parametrize(
    "line",
    [
        "torch.nn.init.kaiming_uniform_(d)",
        "torch.nn.functional.dropout(d)",
        "with loss_parallel(): torch.nn.functional.cross_entropy(d, y[:2].long())",
    ],
)
def test_what_dtensor_does_within_a_function(line, tmp_path):
    text = f"""
        from torch.distributed.tensor import DTensor, Shard, init_device_mesh
        from torch.distributed.tensor.parallel import loss_parallel
        d = DTensor.from_local(x.view(2, 3), init_device_mesh("cuda", (world,)), [Shard(1)])
        {line}
        «side.wait_stream(main)»
        with side: x.zero_()"""
    assert outcome(job(tmp_path, re.sub("[«»]", "", text))) == "proved"
    assert outcome(job(tmp_path, re.sub("«.*?»", "", text))) == {"race"}
