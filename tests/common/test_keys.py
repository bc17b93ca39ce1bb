import io
import os
import subprocess
import sys

import pytest

from volley.common import keys
from volley.common.errors import InputError

KEY = keys.generate()


def test_the_advised_command_makes_a_key(tmp_path):
    subprocess.run(keys.HOW_TO_MAKE, shell=True, cwd=tmp_path, check=True)
    assert keys.read(str(tmp_path / "FILE")) == (tmp_path / "FILE").read_text().strip()


@pytest.mark.parametrize("text", [KEY, f"\ufeff{KEY.upper()}\r\n"], ids=["bare", "from Windows"])
def test_a_key_comes_on_standard_input(text, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert keys.read("-") == KEY


@pytest.mark.parametrize(
    ("content", "mode", "message"),
    [
        (KEY, 0o640, r"open to other users \(mode 640\)"),
        (KEY, 0o602, r"open to other users \(mode 602\)"),
        (KEY[:-1], 0o600, "holds no key.*openssl rand"),
        ("correct horse battery staple", 0o600, "holds no key"),
    ],
    ids=["group", "others", "short", "passphrase"],
)
def test_a_bad_key_file_is_refused_and_not_shown(tmp_path, content, mode, message):
    (path := tmp_path / "key").write_text(content)
    path.chmod(mode)
    with pytest.raises(InputError, match=message) as refusal:
        keys.read(str(path))
    assert content[:12] not in str(refusal.value)


def test_a_written_key_is_private_whatever_the_umask(tmp_path):
    earlier = os.umask(0)
    try:
        keys.write(tmp_path / "key", KEY)
    finally:
        assert os.umask(earlier) == 0
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "needs --key_file=FILE"), (["--key_file=absent"], "absent: No such file")],
)
def test_a_role_without_a_key_is_refused(volley, flags, message):
    (volley.folder / "cluster.yaml").write_text("address: localhost")
    assert message in volley("role", "actor", "--cluster=cluster.yaml", *flags, status=2).stderr
