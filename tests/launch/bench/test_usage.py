import sys

import pytest

from volley.common.errors import RunError
from volley.launch.bench import usage

PARENT = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
SPINNER = "import time\nwhile time.process_time() < 0.4: pass"


def test_the_work_of_a_descendant_that_ended_still_counts(tmp_path):
    used = usage.run([sys.executable, "-c", PARENT, SPINNER], tmp_path)
    assert used.readings[-1].core_seconds >= 0.35


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's processes take a role's name")
def test_a_roles_work_goes_by_the_name_of_its_process(tmp_path):
    name = "from volley.common import linux; linux.set_process_name('volley inference 3')"
    used = usage.run([sys.executable, "-c", f"{name}\n{SPINNER}\ntime.sleep(1.2)"], tmp_path)
    end_seconds = used.readings[-1].seconds
    assert used.busy_cores(0, end_seconds, "inference") * end_seconds >= 0.35
    assert used.busy_cores(0, end_seconds, "actor") == 0


def test_busy_cores_are_those_between_the_two_moments():
    readings = [(0, 0, 0), (2, 1, 30), (4, 5, 70), (6, 9, 50), (7, 3, 0)]
    used = usage.Usage([usage.Reading(*each) for each in readings])
    assert used.busy_cores(3, 5) == 2
    assert used.busy_cores(1, 3) == 1.25
    assert used.busy_cores(6, 7) == 0
    assert used.peak_resident_bytes == 70


def test_a_failure_shows_the_output(tmp_path):
    with pytest.raises(RunError, match="no luck"):
        usage.run([sys.executable, "-c", "exit('no luck')"], tmp_path)
