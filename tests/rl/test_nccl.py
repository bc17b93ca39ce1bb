import os
from unittest import mock

import pytest

from volley.rl import nccl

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
        nccl.use_interface("eth1")
        assert os.environ.get(VARIABLE) == expected
