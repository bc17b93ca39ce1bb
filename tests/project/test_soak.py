"""The verdict of benchmarks/soak.py, on made-up runs and machines."""

import numpy as np
import pytest

from benchmarks import soak

BATCH_FRAMES = 4096
# Each gives a machine's speed at a second of the comparison.
DRIFTS = {
    "steady": lambda _: 1,
    "faster and faster": lambda second: 1 + second / 100,
    "halved for a minute": lambda second: 0.5 if 70 < second < 130 else 1,
}


class Machine:
    def __init__(self, drift):
        self._drift, self._second = drift, 0
        self._random = np.random.default_rng(0)

    def work(self, seconds):
        """Its speed also varies by a third from one turn to the next."""
        self._second += seconds
        return seconds * self._drift(self._second) * self._random.uniform(0.67, 1.33)


class Run:
    def __init__(self, machine, frames_per_second, frames):
        self._machine, self._rate, self._played = machine, frames_per_second, frames

    @property
    def frames(self):
        return self._played // BATCH_FRAMES * BATCH_FRAMES

    def advance(self, seconds):
        self._played += self._rate * self._machine.work(seconds)
        return seconds


def readings(leaked_mb=0, leaked_files=0):
    steps = range(soak.READINGS)
    return [soak.Reading(n, 800 + n * leaked_mb, 80 + n * leaked_files, 400, n) for n in steps]


@pytest.mark.parametrize("drift", DRIFTS)
@pytest.mark.parametrize(("slowdown", "failed"), [(0, []), (0.15, ["frames_per_second"])])
def test_a_run_fails_if_it_slows_down_whatever_the_machine_does(drift, slowdown, failed):
    machine = Machine(DRIFTS[drift])
    young, old = Run(machine, 2000, 3e5), Run(machine, 2000 * (1 - slowdown), 4e6)
    assert soak.failures(readings(), soak.rates_in_turns(young, old, 240)) == failed


@pytest.mark.parametrize(
    ("leaks", "failed"),
    [
        ({"leaked_mb": 0.5}, []),
        ({"leaked_mb": 2.5}, ["memory_mb"]),
        ({"leaked_files": 1}, ["open_files"]),
    ],
)
def test_a_leak_fails(leaks, failed):
    assert soak.failures(readings(**leaks), (2000, 2000)) == failed
