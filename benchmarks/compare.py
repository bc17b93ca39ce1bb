"""Runs Volley, Sample Factory and Stable-Baselines3 one after another, on equal work.

The work is Pong with the Nature CNN and float32, on the CPU: PPO with minibatches of 256, and DQN
with 32 and 8 samples per insert. Each peer gets its own virtual environment and several settings,
of which the best counts. Use idle cores:

    .venv/bin/python benchmarks/compare.py
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from volley.launch.system.cores import allowed_cores

HERE = Path(__file__).parent.resolve()
REQUIREMENTS = {
    "sample_factory": "sample-factory==2.1.1 envpool==0.8.4 shimmy<2 gymnasium==0.29.1 numpy<2",
    "stable_baselines3": "stable-baselines3==2.9.* ale-py==0.12.1 opencv-python-headless",
}
TORCH = "torch==2.13.0"
START_UP_SECONDS = 180


class Work(NamedTuple):
    agent: str
    passes: int  # over each sample
    batch: int


WORKS = {"ppo1": Work("ppo", 1, 256), "ppo4": Work("ppo", 4, 256), "dqn": Work("dqn", 8, 32)}


def peer_settings(peer: str, work: Work) -> list[str]:
    cores, passes = allowed_cores(), work.passes
    if peer == "stable_baselines3":
        shared = f"--agent={work.agent} --passes={passes} --batch={work.batch} --threads={cores}"
        return [f"{shared} --envs=16 --subprocesses=0", f"{shared} --envs=8 --subprocesses=1"]
    if work.agent != "ppo":
        return []
    shared = f"--env=atari_pong --device=cpu --num_epochs={passes} --batch_size=256 --rollout=32"
    return [
        f"{shared} --num_workers={cores} --env_agents=16",
        f"{shared} --num_workers=1 --env_agents=32",
        f"{shared} --num_workers=1 --env_agents=32 --serial_mode=True --async_rl=False",
    ]


def install(peer: str, folder: Path) -> Path:
    environment = folder / peer
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = [environment / "bin/pip", "install", "--quiet"]
        subprocess.run([*pip, TORCH, *REQUIREMENTS[peer].split()], check=True, stdout=sys.stderr)
        (environment / "installed").touch()
    return environment / "bin/python"


def peer_frames_per_second(command: list[str], seconds: float) -> float:
    """Times a peer from its second `frames N` line on, which leaves out start-up."""
    marks: list[tuple[float, int]] = []
    output = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            command,
            cwd=scratch,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process,
    ):

        def end() -> None:  # Sample Factory hangs at an orderly exit
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        deadline = threading.Timer(START_UP_SECONDS + seconds, end)
        deadline.start()
        try:
            for line in process.stdout:
                output.append(line)
                if line.startswith("frames "):
                    marks.append((time.monotonic(), int(line.split()[1])))
                if len(marks) > 2 and marks[-1][0] - marks[1][0] >= seconds:
                    return (marks[-1][1] - marks[1][1]) / (marks[-1][0] - marks[1][0])
        finally:
            deadline.cancel()
            end()
    sys.exit(f"{' '.join(command)} did not train:\n{''.join(output[-30:])}")


def volley_bench(work: Work, seconds: float) -> dict:
    settings = [
        f"agent={work.agent}",
        "agent.network=nature",
        f"agent.minibatch_size={work.batch}",
        "learner.precision=float32",
    ]
    if work.agent == "ppo":
        settings += [f"agent.epochs={work.passes}"]
    else:  # the peer's DQN has none of the later additions
        settings += [f"agent.samples_per_insert={work.passes}", "preset=published"]
        settings += ["agent.optimizer=adam", "agent.envs=16", "agent.replay_steps=50k"]
    command = [sys.executable, "-m", "volley", "bench", "--json", f"--seconds={seconds}"]
    command += ["--protocol=classic", *(f"--set={setting}" for setting in settings)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="for each setting")
    parser.add_argument("--works", choices=WORKS, nargs="+", default=list(WORKS))
    parser.add_argument("--peers_dir", type=Path, default=HERE / ".peers")
    options = parser.parse_args()
    pythons = {peer: install(peer, options.peers_dir.resolve()) for peer in REQUIREMENTS}

    for work in map(WORKS.get, options.works):
        print(work, flush=True)
        fastest = 0.0
        for peer, python in pythons.items():
            for settings in peer_settings(peer, work):
                command = [str(python), str(HERE / f"peers/run_{peer}.py"), *settings.split()]
                rate = peer_frames_per_second(command, options.seconds)
                fastest = max(fastest, rate)
                print(f"{rate:7,.0f} frames/s  {peer} {settings}", flush=True)
        ours = volley_bench(work, options.seconds)
        print(f"{ours['limit_frames_per_second']:7,.0f} frames/s  the limit")
        print(
            f"{ours['frames_per_second']:7,.0f} frames/s  volley: {ours['share_of_limit']:.0%} of "
            f"the limit, {ours['frames_per_second'] / fastest:.2f} times the fastest peer",
            flush=True,
        )


if __name__ == "__main__":
    main()
