import contextlib
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tree
from tensorflow.core.protobuf import saved_model_pb2

from tests.support import exports
from tests.support.agents import assert_same, configure
from tests.support.exports import A2C, EXAMPLES, decisions_of, export, make_run
from tests.support.isolation import isolated
from volley import InputError, policies
from volley.agents import AGENTS
from volley.envs.factory import make_envs
from volley.launch.policy.sources import open_policy, open_source
from volley.rl.export import manifest
from volley.rl.networks.distributions import Categorical

DATA = Path(__file__).parents[2] / "data"

# Answers the stored inputs with the example's own loader, where these packages cannot be imported.
OUTSIDER = """
import pathlib, runpy, sys
import numpy as np
script, runtime, *folders = sys.argv[1:]
for name in ("volley", "reverb", "tensorflow" if runtime == "onnx" else "onnxruntime"):
    sys.modules[name] = None
example = runpy.run_path(script)
for folder in map(pathlib.Path, folders):
    model, inputs = example["load_model"](folder / "out", runtime), np.load(folder / "inputs.npz")
    pieces = [model({n: x[rows] for n, x in inputs.items()}) for rows in (slice(1), slice(1, None))]
    outputs = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    np.savez(folder / f"{runtime}.npz", **outputs)
    sys.argv = [script, str(folder / "out"), f"--runtime={runtime}", "--episodes=1"]
    example["main"]()
"""
PONG = {"env": "pong", "env__max_episode_frames": 400}
QUICK = [{"env": "Nested", "agent": "r2d2"}]
OTHERS = [
    *({"agent": name, **PONG} for name in ("ppo", "rainbow")),
    *(
        {"agent": name, "env": "CartPole-v1"}
        for name in sorted({*AGENTS} - {"ppo", "rainbow", "r2d2", "sac", "impala"})
    ),
    {"agent": "sac", "env": "NestedAim"},
    {"agent": "ppo", "env": "Aim", "agent__lstm_units": 8, "agent__normalize_values": True},
    {"agent": "impala", "agent__network": "resnet", "env__grey": False, "env__screen_size": 24}
    | PONG,
    {"agent": A2C, "env": f"{EXAMPLES}/catch.py:Catch"},
    {"env": "CartPole-v1", "agent__network": f"{exports.__file__}:keras_torso"},
    {"agent": f"{exports.__file__}:FixedSize", **PONG},
]


def own_outputs(agent, decision):
    """Asks the checkpoint's network itself, with none of the export's code."""
    result = agent.network(
        tree.map_structure(tf.constant, decision.step.observation),
        tf.constant(decision.step.is_first),
        decision.state,
    )
    states = tree.flatten(getattr(result, "state", ()))
    outputs = {f"next_state_{index}": state for index, state in enumerate(states)}
    if hasattr(result, "q"):
        q = agent._reward_scaler.to_env_units(result.q)
        return outputs | {
            "q_values": q,
            "value": np.max(q, 1),
            "action": np.argmax(result.q, 1) + agent.spec.action.minimum,
        }
    policy, value = (result, None) if isinstance(result, Categorical) else result[:2]
    if value is not None and value.shape.rank == 1:  # others give features there
        outputs["value"] = value * getattr(agent, "reward_unit", 1)
    if isinstance(policy, Categorical):
        chances = tf.nn.softmax(policy.logits)
        return outputs | {
            "logits": policy.logits,
            "probabilities": chances,
            "action": np.argmax(chances, 1) + agent.spec.action.minimum,
        }
    return outputs | policy._asdict() | {"action": decision.step.action}


@pytest.mark.parametrize("cases", [QUICK, pytest.param(OTHERS, marks=pytest.mark.slow)])
def test_an_export_gives_the_checkpoints_outputs_without_volley(tmp_path, capsys, cases):
    expected = {}
    for index, settings in enumerate(cases):
        folder = tmp_path / f"{index} é"
        config, agent = make_run(folder / "run", **settings)
        out = export(folder / "run", folder / "out", with_onnx=True)
        decisions = decisions_of(agent, config)
        step, state = decisions[-1].step, tree.map_structure(np.asarray, decisions[-1].state)
        inputs = manifest.by_name(manifest.read(out).inputs, {**step._asdict(), "state": state})
        np.savez(folder / "inputs.npz", **inputs)
        expected[folder] = own_outputs(agent, decisions[-1])
        played = decisions_of(open_source(str(out)).agent, config)
        for ours, theirs in zip(played, decisions, strict=True):
            np.testing.assert_allclose(ours.step.action, theirs.step.action, 1e-5, 1e-5)
        is_slowed = "rows one by one" in capsys.readouterr().err
        assert is_slowed == ("FixedSize" in config.agent.name)
        stored = saved_model_pb2.SavedModel.FromString((out / "saved_model.pb").read_bytes())
        for function in stored.meta_graphs[0].graph_def.library.function:
            assert "_XlaMustCompile" not in function.attr
    for runtime in ("tensorflow", "onnx"):
        command = [sys.executable, "-I", "-c", OUTSIDER, EXAMPLES / "play.py", runtime, *expected]
        result = subprocess.run([*isolated(), *command], capture_output=True, text=True)
        assert result.stdout.count("game 1: ") == len(cases), result.stderr
        for (folder, outputs), settings in zip(expected.items(), cases, strict=True):
            came = np.load(folder / f"{runtime}.npz")
            for name, array in outputs.items():
                where = f"{name} of {settings} on {runtime}"
                np.testing.assert_allclose(
                    came[name], array, 1e-4, 1e-4, equal_nan=False, err_msg=where
                )


@pytest.mark.parametrize("protocol", ["sticky", "classic"])
def test_the_example_sees_the_screens_that_training_saw(protocol):
    config = configure("breakout", protocol=protocol).env
    theirs = runpy.run_path(EXAMPLES / "play.py")["make_env"](vars(config))
    with contextlib.closing(make_envs(config, [5])) as ours:
        assert_same(theirs.reset(seed=5)[0], ours.reset().step.observation[0])
        for action in np.random.default_rng(0).integers(4, size=100):
            shown, (screens, *_, info) = ours.step(np.array([action])).step, theirs.step(action)
            assert_same(screens, shown.observation[0])
            assert info["life_lost"] == shown.life_lost[0]


@pytest.mark.slow
def test_the_commands_export_a_run_and_evaluate_it_alike(volley):
    run, out = DATA / "run-format-1", volley.folder / "new/a policy"
    policies.export(run, out)
    assert volley.evaluate("--episodes=4", source=out) == volley.evaluate(
        "--episodes=4", source=run
    )
    assert "--overwrite" in volley("export", run, f"--out={out}", status=2).stderr
    result = volley("export", run, f"--out={out}", "--overwrite", "--onnx", "--checkpoint=best")
    assert result.stderr == "" and (out / "policy.onnx").exists()
    assert list(out.parent.iterdir()) == [out]


def test_an_agent_that_overrules_its_sample_exports_no_distribution(tmp_path):
    make_run(tmp_path / "run", "CartPole-v1", agent=f"{exports.__file__}:Masked")
    policy, observations = open_policy(str(tmp_path / "run")), np.zeros((100, 4))
    free = policy(observations, reward=np.zeros(100), seed=1)
    assert free.distribution is None and set(free.action) == {0, 1}
    assert set(policy(observations, reward=np.full(100, 2000)).action) == {0}
    with pytest.raises(InputError, match="ONNX has no seeded operations"):
        export(tmp_path / "run", tmp_path / "out", with_onnx=True)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [("agent", "CallsPython", "calls Python"), ("agent__network", "half_torso", "in bfloat16")],
)
def test_what_would_not_run_elsewhere_is_refused(tmp_path, key, name, message):
    make_run(tmp_path / "run", "CartPole-v1", **{key: f"{exports.__file__}:{name}"})
    with pytest.raises(InputError, match=message):
        export(tmp_path / "run", tmp_path / "out")


def test_overwriting_spares_whatever_is_no_export(tmp_path):
    out = shutil.copytree(DATA / "policy-format-1", tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    for taken, name in ((out, "notes.txt"), (tmp_path, "out")):
        with pytest.raises(InputError, match=f"holds {name}"):
            export(DATA / "run-format-1", taken, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["assets/mine.txt", "variables/mine.index", "policy.onnx"])
def test_overwriting_spares_a_users_file_wherever_it_lies(tmp_path, name):
    out = shutil.copytree(DATA / "policy-format-1", tmp_path / "out")
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds {name}"):
        export(DATA / "run-format-1", out, overwrite=True)
    assert (out / name).read_text() == "mine"


def test_another_programs_policy_json_is_no_export(tmp_path):
    (tmp_path / "policy.json").write_text('{"bindings": []}')
    with pytest.raises(InputError, match=r"holds policy\.json"):
        export(DATA / "run-format-1", tmp_path, overwrite=True)


def test_a_path_is_no_pattern(tmp_path):
    make_run(tmp_path / "run[1]", "CartPole-v1")
    out = export(tmp_path / "run[1]", tmp_path / "a[1]*?\\b" / "out[2]", with_onnx=True)
    first = policies.load(out)(np.ones((1, 4))).value
    export(tmp_path / "run[1]", out, overwrite=True)
    assert policies.load(out)(np.ones((1, 4))).value == first


def test_a_format_1_export_gives_its_stored_outputs():
    """Never regenerate this data."""
    stored = json.loads((DATA / "policy-format-1.json").read_text())
    policy = policies.load(DATA / "policy-format-1")
    first = policy(stored["observation"])
    second = policy(stored["observation"], first.state)
    np.testing.assert_allclose([first.value, second.value], stored["values"], 1e-4)
    np.testing.assert_allclose(second.distribution.entropy(), stored["entropy"], 1e-4)
    assert open_source(str(DATA / "policy-format-1")).env.name == "CartPole-v1"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("policy.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "format 2"),
        ("policy.json", lambda data: data[:200], "policy.json is damaged"),
        ("policy.json", lambda data: data.replace(b'"value"', b'"worth"'), "not the one"),
        ("saved_model.pb", lambda data: data[:2000], "SavedModel .* is damaged"),
        ("variables/variables.data-00000-of-00001", lambda data: b"\1\2" + data[2:], "damaged"),
    ],
)
def test_a_damaged_or_newer_export_is_refused(tmp_path, name, change, message):
    out = shutil.copytree(DATA / "policy-format-1", tmp_path / "out")
    (out / name).write_bytes(change((out / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        policies.load(out)


def test_an_export_refuses_another_environment_or_a_checkpoint():
    stored = str(DATA / "policy-format-1")
    with pytest.raises(InputError, match=r"(?s)cannot play Acrobot.*expected float32\[4\]"):
        open_source(stored, [{"env": "Acrobot-v1"}])
    with pytest.raises(InputError, match="--checkpoint is for a run"):
        open_source(stored, checkpoint_name="best")
