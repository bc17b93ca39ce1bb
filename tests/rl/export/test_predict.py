import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from tests.support import exports
from tests.support.exports import make_run
from tests.support.isolation import isolated
from tests.support.runs import EXECUTABLE
from volley import InputError, policies
from volley.launch.policy import predict as command
from volley.launch.policy.record import record
from volley.rl.data.outputs import Output
from volley.rl.export import episodes, observations

RECURRENT = str(Path(__file__).parents[2] / "data/policy-format-1")


@pytest.fixture(scope="module")
def policy():
    return policies.load(RECURRENT)


@pytest.fixture
def predict(tmp_path, monkeypatch, policy):
    """Answers with the stored recurrent policy, loaded once, in blocks of 16 rows."""
    monkeypatch.setattr(command, "open_policy", lambda *_: policy)
    monkeypatch.setattr(observations, "_MAX_BLOCK_ROWS", 16)

    def answer(location, **options):
        path = tmp_path / "answers.parquet"
        path.unlink(missing_ok=True)
        command.predict(RECURRENT, location, Output(path), **options)
        return parquet.read_table(path)

    return answer


def make_table(rows=40, seed=0):
    """Three episodes that take turns at random."""
    random = np.random.default_rng(seed)
    values = pa.array(np.float32(random.normal(size=rows * 4)))
    return pa.table(
        {
            "observation": pa.FixedSizeListArray.from_arrays(values, 4),
            "episode": random.integers(3, size=rows, dtype=np.int32),
            "action": np.arange(rows),
        }
    )


def replaced(table, **new):
    return pa.table({name: table[name] for name in table.column_names} | new)


def values_one_by_one(policy, table):
    states, values = {}, []
    for row in table.to_pylist():
        state = None if row.get("is_first") else states.get(row["episode"])
        decision = policy(row["observation"], state)
        states[row["episode"]] = decision.state
        values.append(decision.value)
    return values


def test_each_episode_keeps_its_own_state(predict, policy):
    table = make_table()
    answers = predict(table, kept=["action", "episode"])
    assert answers.column_names == ["input/action", "episode", "action", "value", "probabilities"]
    assert answers["input/action"] == table["action"]
    np.testing.assert_allclose(answers["value"], values_one_by_one(policy, table), atol=1e-5)
    assert (
        answers["action"].to_pylist() == np.argmax(answers["probabilities"].to_pylist(), 1).tolist()
    )

    reused = replaced(table, episode=["a"] * 40, is_first=np.arange(40) % 7 == 0)
    expected = values_one_by_one(policy, reused)
    for each in (reused, reused.drop_columns("episode")):
        np.testing.assert_allclose(predict(each)["value"], expected, atol=1e-5)


def test_harmless_differences_give_the_same_bits(predict, tmp_path):
    table = make_table()
    other = pa.table(
        {
            "note": ["=1+1"] * 40,
            "game": pa.array(
                [f"game {n}" for n in table["episode"].to_pylist()]
            ).dictionary_encode(),
            "observation": table["observation"].cast(pa.large_list(pa.float64())),
        }
    )
    parquet.write_table(other, tmp_path / "a.parquet", row_group_size=3, compression="gzip")
    feather.write_feather(other, tmp_path / "a.feather", chunksize=17, compression="lz4")
    for name in ("a.parquet", "a.feather"):
        answers = predict(tmp_path / name, episode_column="game", kept=["game", "note"])
        assert answers["game"].to_pylist() == other["game"].to_pylist()
        assert answers.drop_columns(["game", "note"]) == predict(table)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation": [[0.0] * 5] * 40}, r"'observation': expected float32\[4\], got .*5"),
        ({"observation": [[0.0] * 4] * 39 + [[np.nan] * 4]}, "nan is not a finite number"),
        ({"observation": [[0.0] * 4] * 39 + [None]}, "a null"),
        ({"episode": [1] * 39 + [None]}, "'episode': a row has no id"),
        ({"is_first": [False] * 40}, "does not begin with its first row"),
    ],
)
def test_rows_that_do_not_fit_are_refused_and_leave_no_file(predict, tmp_path, changes, message):
    feather.write_feather(replaced(make_table(), **changes), tmp_path / "in.feather")
    with pytest.raises(InputError, match=f"in.feather.*{message}"):
        predict(tmp_path / "in.feather")
    assert [path.name for path in tmp_path.iterdir()] == ["in.feather"]


def test_missing_columns_and_an_output_that_is_the_input_are_refused(predict, tmp_path):
    with pytest.raises(InputError, match="where episodes begin"):
        predict(make_table().drop_columns("episode"))
    with pytest.raises(InputError, match="Did you mean 'episode'"):
        predict(make_table(), kept=["episod"])
    parquet.write_table(make_table(), path := tmp_path / "in.parquet")
    with pytest.raises(InputError, match="is also an input"):
        command.predict(RECURRENT, path, Output(path, overwrite=True))


def test_only_open_episodes_take_memory(predict, monkeypatch):
    monkeypatch.setattr(episodes, "_MAX_OPEN_BYTES", 20_000)
    table = replaced(make_table(), episode=np.arange(40))
    assert len(predict(replaced(table, is_last=[True] * 40))) == 40
    with pytest.raises(InputError, match="episodes open at once"):
        predict(table)


def test_an_agent_knows_its_checkpoints_frames(tmp_path):
    run, games, path = str(tmp_path / "run"), tmp_path / "games.parquet", tmp_path / "a.feather"
    make_run(tmp_path / "run", "CartPole-v1", agent=f"{exports.__file__}:Ageing")
    record(run, [], Output(games), episodes=1)
    command.predict(run, games, Output(path), kept=["extras/value"])
    answers = feather.read_table(path).to_pydict()
    assert {*answers["value"], *answers["extras/value"]} == {1234}


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "pong", "env__max_episode_frames": 360},
        pytest.param(
            {"env": "pong", "env__max_episode_frames": 360, "env__stacked_frames": 1},
            marks=pytest.mark.slow,
        ),
        pytest.param({"env": "Nested", "agent__lstm_units": 8}, marks=pytest.mark.slow),
    ],
)
def test_a_recording_gets_the_values_that_its_agent_gave(tmp_path, settings):
    run, games, path = str(tmp_path / "run"), tmp_path / "games.parquet", tmp_path / "a.feather"
    make_run(tmp_path / "run", **settings)
    record(run, [], Output(games), episodes=6)
    command.predict(run, games, Output(path), kept=["extras/value"], threads=2)
    answers = feather.read_table(path)
    assert (
        len(answers) == parquet.read_metadata(games).num_rows and np.std(answers["value"]) > 0.001
    )
    np.testing.assert_allclose(answers["value"], answers["extras/value"], atol=1e-4)

    whole = parquet.read_table(games)
    in_turns = whole.sort_by("step").replace_schema_metadata()
    command.predict(run, in_turns, Output(tmp_path / "b.feather"), kept=["extras/value"])
    mixed = feather.read_table(tmp_path / "b.feather")
    np.testing.assert_allclose(mixed["value"], mixed["extras/value"], atol=1e-4)

    gapped = whole.filter(whole["step"].to_numpy() != 1)
    with pytest.raises(InputError, match="has step 2 where 1 is due"):
        command.predict(run, gapped, Output(path, overwrite=True))
    assert feather.read_table(path) == answers


@pytest.mark.slow
def test_a_live_stream_gets_each_answer_before_its_next_batch(policy):
    table, values = make_table(), []
    arguments = [EXECUTABLE, "predict", RECURRENT, "--input=-", "--output=-"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        answers = None
        with pa.ipc.new_stream(process.stdin, table.schema) as questions:
            for batch in table.to_batches(max_chunksize=7):
                questions.write_batch(batch)
                process.stdin.flush()
                answers = answers or pa.ipc.open_stream(process.stdout)
                values += answers.read_next_batch()["value"].to_pylist()
        process.stdin.close()
        assert list(answers) == []
    assert process.returncode == 0
    np.testing.assert_allclose(values, values_one_by_one(policy, table), atol=1e-5)


@pytest.mark.slow
def test_ray_gives_a_folder_the_same_answers(volley):
    folder = volley.folder / "in"
    folder.mkdir()
    for index in range(6):
        table = make_table(300 if index == 0 else 10, seed=index)
        if index % 2:
            table = replaced(table, episode=table["episode"].cast(pa.int64()))
        parquet.write_table(table, folder / f"{index}.parquet")
    command.predict(RECURRENT, folder, Output(volley.folder / "here.parquet"), kept=["episode"])
    arguments = ["predict", RECURRENT, "--input=in", "--keep=episode", "--ray"]
    assert "350 rows" in volley(*arguments, "--output=ray.parquet", prefix=isolated()).stdout
    here, there = (parquet.read_table(volley.folder / f"{n}.parquet") for n in ("here", "ray"))
    assert there["episode"] == here["episode"]
    np.testing.assert_allclose(there["value"], here["value"], atol=1e-6)

    parquet.write_table(replaced(table, episode=[1] * 9 + [None]), folder / "0.parquet")
    result = volley(*arguments, "--output=bad.parquet", prefix=isolated(), status=2)
    assert "0.parquet, column 'episode'" in result.stderr and "Traceback" not in result.stderr
    assert not (volley.folder / "bad.parquet").exists()
