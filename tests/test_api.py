import pytest

from tests.support import unruly
from volley import api


def test_what_an_environment_prints_is_shown_and_is_no_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "print in __init__").touch()
    flags = {"env": f"{unruly.__file__}:Unruly", "episodes": 1}
    assert len(api.evaluate("random", **flags)["scores"]) == 1
    assert "volley: x\nand a line after it\n" in capsys.readouterr().err

    (tmp_path / "exit in step").touch()
    with pytest.raises(api.RunError, match=r"^eval exited with status 0$"):
        api.evaluate("random", **flags)
