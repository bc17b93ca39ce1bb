"""`volley report`."""

from volley.common import extras, files, settings
from volley.common.errors import InputError
from volley.launch.cli import flags

COMMAND = flags.Command(
    "report",
    "Turn runs, or a sweep, into a page of curves and statistics, with tables for a paper.",
    {
        "out=DIR": "the default is report",
        "scores=NAME": "training (the default) or evaluation",
        "pick=NAME": "a run's final (the default) or best score",
        "frames=N": "cut every run here, to compare different budgets or unfinished runs",
        "window_frames=N": "average the games of this many frames, not the last 20 games",
        "goal=X": "also give the frames and time in which each run reached this score",
        "metrics=NAMES": "also plot these logged metrics, such as loss,entropy or 'time_share/*'",
        "published=NAMES": "overlay published curves: all, or parts of names, such as rainbow,c51",
        "overlay=FILE": "overlay a CSV with the columns variant, env, frames and score",
        "curves_only": "draw each run by itself and pool nothing, so that any runs may mix",
    },
    operand="DIR...",
    numbers={"window_frames": (int, 1), "goal": (float, -settings.LARGEST)},
)


def run(parsed: flags.Parsed) -> None:
    extras.require("report", "volley report")
    from volley.launch.report import overlays, study, writing
    from volley.launch.rundir.scoring import Rule

    names = ("scores", "pick", "frames", "window_frames", "goal")
    rule = settings.build(Rule, {n: parsed[n] for n in names if parsed[n] is not None}, "--")
    if rule.window_frames and rule.scores != "training":
        raise InputError("--window_frames is for training scores")
    references = overlays.published(parsed["published"]) if parsed["published"] else []
    if parsed["overlay"]:
        references += overlays.read(files.typed_path(parsed["overlay"]))
    follows_search = not (parsed["scores"] or parsed["window_frames"])
    pools = not parsed["curves_only"]
    found = study.load(parsed["operand"], rule, references, pools, follows_search)
    writing.write(found, files.typed_path(parsed["out"] or "report"), parsed["metrics"])
