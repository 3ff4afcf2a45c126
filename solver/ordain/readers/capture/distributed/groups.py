"""Process groups that are made as usual, and have no NCCL or Gloo behind them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qs, urlparse

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed import distributed_c10d as c10d

from ordain.readers.capture.distributed.calls import Call
from ordain.readers.capture.distributed.futures import Callbacks, Future, collect_all
from ordain.readers.capture.distributed.network import Group, Network
from ordain.readers.capture.distributed.store import Store
from ordain.readers.capture.faults import refuse
from ordain.readers.capture.patches.base import Patches, class_for, nothing

_NCCL_VERSION = (2, 28, 9)
_MODELLED = {"nccl": dist.ProcessGroup.BackendType.NCCL, "gloo": dist.ProcessGroup.BackendType.GLOO}
_CALLS = ("all", "_all", "reduce", "_reduce", "broadcast", "gather", "scatter", "send", "recv")


class _Nccl:
    """Stands for `ProcessGroupNCCL`, whose options change no order."""

    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()

    def __init__(self, *_: Any) -> None:
        refuse(NotImplementedError("a ProcessGroupNCCL that is made directly is not modelled"))


class Groups(Patches):
    def __init__(self, network: Network, undo: ExitStack) -> None:
        super().__init__(network.streams, undo)
        self._network, self._made = network, Counter[str]()
        self._stores: dict[str, Store] = {}

    def apply(self) -> None:
        for module in (dist, c10d):
            self._set(module, ProcessGroupNCCL=_Nccl, rendezvous=self._rendezvous)
        self._set(c10d, _NCCL_AVAILABLE=True, default_pg_nccl_timeout=c10d.default_pg_timeout)
        self._set(dist, TCPStore=class_for(dist.TCPStore, self._tcp_store))
        self._set(torch.cuda.nccl, version=lambda: _NCCL_VERSION)
        self._wrap(c10d, "_new_process_group_helper", self._new_group)
        self._set(FakeProcessGroup, supports_coalescing=True, supports_splitting=True)
        self._set(FakeProcessGroup, options=property(lambda _: _Nccl.Options()), name=lambda _: "nccl")
        self._set(Future, callbacks=Callbacks(self._device))
        self._set(torch.futures, Future=Future, collect_all=collect_all)
        self._set(torch.futures, wait_all=lambda futures: [future.wait() for future in futures])
        self._calls()
        if not self._network.link:
            self._alone()

    def _store(self, name: str) -> Store:
        return self._stores.setdefault(name, Store(self._network.link, name))

    def _tcp_store(self, host_name: str, port: int, *_: Any, **__: Any) -> Store:
        return self._store(f"port {port}")

    def _rendezvous(self, url: str, rank: int = -1, world_size: int = -1, **_: Any) -> Iterator[Any]:
        place, query = self._network.place, parse_qs(urlparse(url).query)
        rank, world_size = int(query.get("rank", [rank])[0]), int(query.get("world_size", [world_size])[0])
        yield (
            self._store("job"),
            place.rank if rank < 0 else rank,
            place.size if world_size < 0 else world_size,
        )

    def _new_group(
        self,
        original: Any,
        size: int,
        rank: int,
        ranks: list[int],
        backend: Any,
        store: Any,
        name: Any,
        **rest: Any,
    ) -> Any:
        network, device_id = self._network, rest.get("device_id")
        backends = {
            str(side): str(b) for side, b in c10d.BackendConfig(backend).get_device_backend_map().items()
        }
        if backend == "undefined":
            backends = {"cuda": "nccl"}
        if backend == "fake" and ranks:  # an axis of a mesh that is never used
            return original(size, rank, ranks, backend, store, name, **rest)
        if unknown := set(backends.values()) - set(_MODELLED):
            refuse(NotImplementedError(f"the backend {min(unknown)} is not modelled"))
        if not ranks and (rank, size) != network.place:
            refuse(
                NotImplementedError(
                    f"rank {network.place.rank} of {network.place.size} calls itself rank {rank} of {size};"
                    " give --ranks the size that the script expects"
                )
            )
        if rest.get("pg_tag") and (known := c10d._find_pg_by_ranks_and_tag(rest["pg_tag"], ranks)):
            return known, c10d._world.pg_map[known][1]
        splits = bool(ranks) and c10d._get_default_group().bound_device_id is not None
        if splits and (backends.get("cuda") == "nccl" or network.place.rank not in ranks):
            self._split(c10d._get_default_group(), backends)
        if ranks and network.place.rank not in ranks:
            return dist.GroupMember.NON_GROUP_MEMBER, None
        prefixed = dist.PrefixStore(f"{name}/", store)
        group = self._made_group(prefixed, name, tuple(ranks or range(size)), backends, device_id, not splits)
        group._set_group_desc(rest.get("group_desc") or "undefined")
        tag = rest.get("pg_tag")
        c10d._register_pg_in_world(
            group,
            backend,
            prefixed,
            name,
            ",".join(f"{side}:{each}" for side, each in backends.items()),
            pg_tag=f"user:{tag}" if tag else None,
            add_to_default_tag=not tag,
        )
        return group, prefixed

    def _split(self, parent: Any, backends: dict[str, str]) -> None:
        """All of the parent's ranks take part, also those that join no new group."""
        group = self._network.groups[parent.group_name]
        if backends.get("cuda") == group.backends.get("cuda") == "nccl":
            self._network.meet_on_host("ncclCommSplit", group.team, f"{group.name}, splits")

    def _made_group(
        self,
        store: Any,
        name: str,
        team: tuple[int, ...],
        backends: dict[str, str],
        device: Any,
        blocks: bool,
    ) -> Any:
        network, rank = self._network, team.index(self._network.place.rank)
        made: Any = dist.ProcessGroup(store, rank, len(team))
        made._set_default_backend(_MODELLED["nccl" if "nccl" in backends.values() else "gloo"])
        for side, backend in backends.items():
            inert = FakeProcessGroup._create_internal(rank, len(team))
            made._register_backend(torch.device(side), _MODELLED[backend], inert)
        made._set_group_name(name)
        self._made[name] += 1  # names start again after `destroy_process_group`
        ranks = "" if len(team) == network.place.size else f" of {', '.join(map(str, team))}"
        label = f"group {name}{ranks}" + f", time {self._made[name]}" * (self._made[name] > 1)
        group = network.groups[name] = Group(label, team, backends)
        if "gloo" in backends.values():
            network.meet_on_host("new Gloo group", team, f"{label}, gloo")
        if device is not None:
            made.bound_device_id = device
            if backends.get("cuda") == "nccl":
                group.eager, group.device = True, self._device.named(device.index)
                network.connect(label, team, group.device, blocks)
        return made

    def _calls(self) -> None:
        network = self._network

        def from_python(original: Any, *args: Any, **kwargs: Any) -> Any:
            with network.from_python([*args, *kwargs.values()]):
                return original(*args, **kwargs)

        def barrier(group: Any, opts: Any = None, timeout: Any = None) -> Any:
            own, side = network.groups[group.group_name], opts.device.type if opts else "cuda"
            if opts and opts.device_ids and own.device is None:
                own.device = self._device.named(opts.device_ids[0])
            on_device = side == "cuda" and own.backends.get("cuda") == "nccl"
            return network.issue(own, Call("barrier"), opts.asyncOp if opts else True, on_device)

        def start(group: Any, device: Any) -> None:
            network.groups[group.group_name].batch = []

        def split(parent: Any, ranks: list[int], *, group_name: str, **rest: Any) -> Any:
            old = network.groups[parent.group_name]
            self._split(parent, old.backends)
            if network.place.rank not in (team := tuple(old.team[rank] for rank in ranks)):
                return None
            store = dist.PrefixStore(f"{group_name}/", parent.get_group_store())
            return self._made_group(store, group_name, team, old.backends, parent.bound_device_id, False)

        def handing_over(original: Any, owner: Any, work: Any, *rest: Any) -> Any:
            network.keep(work)
            return original(owner, work, *rest)

        def batch(original: Any, ops: list[Any]) -> Any:
            own = network.groups[ops[0].group.group_name] if ops else None
            if not own or own.backends.get(ops[0].tensor.device.type) != "gloo":
                return original(ops)
            return [op.op(op.tensor, op.peer, op.group, op.tag) for op in ops]

        for name in vars(dist.ProcessGroup).copy():
            if name.startswith(_CALLS):
                self._wrap(dist.ProcessGroup, name, from_python)
        self._set(dist.ProcessGroup, barrier=barrier, _start_coalescing=start, split_group=split)
        self._set(
            dist.ProcessGroup,
            _end_coalescing=lambda group, _: network.end_batch(network.groups[group.group_name]),
        )
        self._set(
            dist.ProcessGroup,
            monitored_barrier=lambda group, *_, **__: (
                network.issue(network.groups[group.group_name], Call("barrier"), True, False).wait() and None
            ),
        )
        for owner in (dist.ProcessGroup, FakeProcessGroup):
            self._set(
                owner, _set_sequence_number_for_group=nothing, _get_sequence_number_for_group=lambda _: 0
            )
        self._wrap(dist, "batch_isend_irecv", batch)
        self._wrap(torch._C._distributed_c10d, "_register_work", handing_over)
        self._wrap(dist.Reducer, "_set_forward_pass_work_handle", handing_over)

    def _alone(self) -> None:
        """An object cannot be invented."""

        def needs_a_peer(*_: Any, **__: Any) -> None:
            refuse(NotImplementedError("an object from another rank cannot be invented; drop --rank"))

        self._set(dist, broadcast_object_list=lambda *_, **__: None)
        self._set(dist, recv_object_list=needs_a_peer, scatter_object_list=needs_a_peer)
