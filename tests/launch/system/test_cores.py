import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from volley.launch.system import cores


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        (
            "2:memory:/a\n3:cpu:/a",
            {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"},
            1,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_counts(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    contents = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.allowed_cores(tmp_path) == expected
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert cores.allowed_cores(tmp_path) == min(expected, 2)


@given(st.integers(1, 256), st.integers(1, 512), st.booleans())
def test_actors_share_all_slots_within_the_allowance(allowed, slots, has_gpu):
    placement = cores.place(allowed, slots, learner_has_gpu=has_gpu)
    shares = [placement.slots_of(actor, slots) for actor in range(placement.actors)]
    assert all(shares) and [slot for share in shares for slot in share] == list(range(slots))
    assert max(placement.actors * placement.actor_threads, placement.learner_threads) <= allowed
