import os
from unittest import mock

import pytest
import tensorflow as tf

from volley.rl.distributed import strategy
from volley.rl.distributed.devices import Device
from volley.rl.distributed.endpoint import Endpoint

VARIABLE = "NCCL_SOCKET_IFNAME"


@pytest.mark.parametrize(
    ("variables", "file", "expected"),
    [
        ({}, "NCCL_DEBUG=WARN", "=eth1"),
        ({VARIABLE: "ib"}, "", "ib"),
        ({}, f"NCCL_DEBUG=WARN\n{VARIABLE}==ib0", None),
    ],
)
def test_nccl_is_told_the_interface_unless_the_user_has_chosen(tmp_path, variables, file, expected):
    (tmp_path / ".nccl.conf").write_text(file)
    with mock.patch.dict(os.environ, variables, clear=True, HOME=str(tmp_path)):
        strategy.set_nccl_interface("eth1")
        assert os.environ.get(VARIABLE) == expected


def test_each_learner_gives_nccl_its_own_hosts_interface(monkeypatch, tmp_path):
    monkeypatch.setattr(strategy.private_apis, "reuse_collective_keys", lambda: None)
    alone = tf.distribute.OneDeviceStrategy("CPU")  # the real one would wait for its peer
    monkeypatch.setattr(strategy, "_multi_worker_strategy", lambda *_: alone)
    peers = [Endpoint("run", 1, interface="eth0"), Endpoint("run", 2, interface="ens5")]
    with mock.patch.dict(os.environ, clear=True, HOME=str(tmp_path)):
        strategy.Strategy.over(Device("CPU", "float32", "the CPU"), peers, index=1)
        assert os.environ[VARIABLE] == "=ens5"
