import types

import pytest

from volley.launch.system import restart_policy
from volley.launch.system.restart_policy import RestartPolicy


@pytest.fixture
def clock(monkeypatch):
    fake = types.SimpleNamespace(now=1000.0, monotonic=lambda: fake.now)
    monkeypatch.setattr(restart_policy, "time", fake)
    return fake


def fail_after(seconds, policy, clock, **circumstances):
    clock.now = max(clock.now, policy.restart_at)
    policy.record_start()
    clock.now += seconds
    return policy.record_failure(**circumstances)


@pytest.mark.parametrize(
    ("seconds", "has_advanced", "was_killed", "goes_on"),
    [
        (5, True, False, False),
        (5, True, True, True),
        (601, True, False, True),
        (601, False, True, False),
    ],
)
def test_the_count_is_reset_by_progress_with_a_kill_or_a_long_life(
    clock, seconds, has_advanced, was_killed, goes_on
):
    policy = RestartPolicy(max_restarts=1, stable_seconds=600)
    assert fail_after(5, policy, clock) and policy.restart_at == clock.now
    circumstances = {"has_advanced": has_advanced, "was_killed": was_killed}
    assert fail_after(seconds, policy, clock, **circumstances) == goes_on


def test_the_delay_grows_until_the_time_is_up_and_a_stable_start_resets_it(clock):
    policy, delays = RestartPolicy.with_backoff(max_failing_seconds=200), []
    while fail_after(1, policy, clock):
        delays.append(policy.restart_at - clock.now)
    assert delays == sorted(delays) and (delays[0], delays[-1]) == (2, 30)
    assert 200 < sum(delays) + len(delays) <= 231
    assert fail_after(121, policy, clock) and policy.restart_at == clock.now + 2
