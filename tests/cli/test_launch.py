"""Which GPU and which backend each rank takes, on machines whose GPUs are mocked."""

import pytest
import torch
import torch.distributed as dist

from tgx.cli.launch import join_ranks


@pytest.mark.parametrize(
    ("gpus", "wanted", "local_rank", "other_has_own_gpu", "expected"),
    [
        (2, None, 1, True, ("cuda:1", "nccl")),
        (2, "cuda", 1, False, ("cuda:1", "gloo")),
        (2, "cuda", 2, True, ("cuda:0", "gloo")),
        (1, None, 3, True, ("cuda:0", "gloo")),
        (2, "cuda:1", 0, False, ("cuda:1", "gloo")),
        (2, "cuda:1", 1, True, ("cuda:1", "gloo")),
        (2, "cpu", 1, False, ("cpu", "gloo")),
        (0, None, 1, False, ("cpu", "gloo")),
    ],
)
def test_ranks_share_gpus_over_gloo_if_any_lacks_its_own(
    monkeypatch, capsys, gpus, wanted, local_rank, other_has_own_gpu, expected
):
    store, backends, current = dist.HashStore(), [], []
    store.set("tgx/0/own_gpu/0", str(other_has_own_gpu))
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", current.append)
    monkeypatch.setattr(dist, "rendezvous", lambda *_, **__: iter([(store, 1, 2)]))
    monkeypatch.setattr(dist, "init_process_group", lambda backend, **_: backends.append(backend))
    device = join_ranks(wanted)
    assert (str(device), *backends) == expected
    assert current == [device] * (device.type == "cuda")
    assert ("share them" in capsys.readouterr().err) == (device.type == "cuda" and backends == ["gloo"])
