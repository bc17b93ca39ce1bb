"""Hooks for tests, good and bad."""

from volley import extend as vx


class Counting(vx.Hook):
    def _count(self, run, name):
        run.state[name] = run.state.get(name, 0) + 1
        run.log(name, run.state[name])

    def on_episode_end(self, run, episode):
        self._count(run, "episodes")
        run.state["score"] = run.state.get("score", 0) + episode.score

    def on_update(self, run, metrics):
        self._count(run, "updates")
        run.log("twice_the_loss", 2 * metrics["loss"])

    def on_evaluation(self, run, evaluation):
        self._count(run, "evaluations")
        run.stop(f"{len(evaluation.episodes)} games will do")

    def on_checkpoint(self, run, path):
        run.log("checkpoint_bytes", path.stat().st_size)


class Raising(vx.Hook):
    def on_update(self, run, metrics):
        if run.frames > 500:
            raise KeyError("no such thing")


class Exiting(vx.Hook):
    def on_update(self, run, metrics):
        raise SystemExit(3)


class Hoarding(vx.Hook):
    def on_update(self, run, metrics):
        run.state["run"] = run


class LoggingText(vx.Hook):
    def on_update(self, run, metrics):
        run.log("nothing", float("nan"))
        run.log("mood", "fine")


class Misspelt(vx.Hook):
    def on_episode_ends(self, run, episode): ...


class WithoutRun(vx.Hook):
    def on_update(self, metrics): ...


class WithArgument(vx.Hook):
    def __init__(self, patience): ...


def function(run): ...
