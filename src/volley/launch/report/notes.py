"""A report's title, and what a reader must know before trusting its numbers."""

import collections
from collections.abc import Iterator

from volley.common import extras, run_files
from volley.envs.scores import SCORE_WINDOW_GAMES
from volley.launch.report import atari100k
from volley.launch.report.comparison import Comparison
from volley.launch.report.results import Results
from volley.launch.report.search_results import SearchResults
from volley.launch.report.study import Study, family, grouped, started_by_family
from volley.launch.report.tables import count
from volley.launch.report.variants import budget_frames, value_of
from volley.launch.rundir.scoring import short_count

_MAX_NAMES_IN_TITLE = 4
_FEW_RUNS = 5  # of a variant on one environment
_FEW_RUNS_IN_ALL = 10
_FEW_TRIALS = 20
_LATE_ENOUGH = 0.9  # of a run's frames, for its last evaluation


def title(study: Study) -> str:
    def listing(names: list[str], noun: str, separator: str) -> str:
        is_long = len(names) > _MAX_NAMES_IN_TITLE or sum(map(len, names)) > 50
        return count(len(names), noun) if is_long else separator.join(names)

    envs = sorted({entry.task.split(", ")[0] for entry in study.entries})
    subject = count(len(study.entries), "run")
    if study.search:
        subject = f"A search of {count(study.search.search.options.trials, 'trial')}"
    elif study.pools:
        subject = listing(study.variants, "variant", " vs. ")
    return f"{subject} on {listing(envs, 'environment', ', ')}"


def conditions(study: Study) -> str:
    """Says which scores these are, and under which protocol and budget."""
    sentences = [study.rule.describe()]
    for name, entries in started_by_family(study).items() if study.pools else []:
        budgets = sorted({budget_frames(entry.run) for entry in entries})
        protocol = f"protocol {entries[0].protocol}, " if entries[0].protocol else ""
        name = name if name == "Atari" else entries[0].task
        sentences.append(
            f"{name}: {protocol}budget {' or '.join(map(short_count, budgets))} frames."
        )
    return " ".join(sentences)


def caveats(results: Results) -> Iterator[str]:
    study, comparison = results.study, results.comparison
    if results.search:
        yield from _about_search(results.search)
    yield from _about_runs(study)
    if comparison:
        yield from _about_comparison(study, comparison)
    elif study.pools and len(study.scored) > 1:
        yield "No environment has a score from every variant, so no statistic pools them."
    if results.atari100k:
        yield from _about_atari100k(study, results.atari100k.games)
    drawn = [each for task in study.tasks for each in study.references_for(task)]
    if drawn:
        sources = ", ".join(dict.fromkeys(each.source for each in drawn))
        yield (
            f"The dashed curves are from {sources}. They were measured and averaged by other "
            "code, and enter no statistic."
        )
    elif study.references:
        yield "No curve to overlay has these environments and protocols within these frames."


def _about_atari100k(study: Study, games: list[str]) -> Iterator[str]:
    if not _is_scored_as_atari100k(study):
        yield (
            f"Published Atari 100k scores are means of {atari100k.EVALUATION_GAMES} games after "
            "training, and these are not. Train with evaluator.every_frames=400k and "
            f"evaluator.episodes={atari100k.EVALUATION_GAMES}, and report with --scores=evaluation."
        )
    runs = [entry.run for entry in study.scored if entry.task in games]
    if helped := sum(any(map(run.settings.get, ("init_from", "dataset.path"))) for run in runs):
        yield (
            f"Atari 100k allows only a run's own play, and {helped} of the runs also learned from "
            "earlier weights or a dataset."
        )
    if cut := sum(budget_frames(run) != atari100k.FRAMES for run in runs):
        yield (
            f"Atari 100k ends at 400k frames, and {cut} of the runs had another budget. Their "
            "learning rates and resets did not aim at that end."
        )


def _is_scored_as_atari100k(study: Study) -> bool:
    games = min(entry.run.settings.get("evaluator.episodes", 0) for entry in study.scored)
    is_final_evaluation = (study.rule.pick, study.rule.scores) == ("final", "evaluation")
    frames = min(entry.outcome.score_frames or 0 for entry in study.scored)
    is_after_training = is_final_evaluation and frames >= atari100k.FRAMES
    return is_after_training and games >= atari100k.EVALUATION_GAMES


def _about_search(results: SearchResults) -> Iterator[str]:
    progress = results.progress
    if not progress.best:
        yield f"{progress.describe()}. So there are no best settings yet."
        return
    if not progress.confirmation:
        yield (
            "The search has not ended. The runs shown are those of its best trial so far, whose "
            "score overstates it."
        )
    if not extras.is_installed("search"):
        yield "The settings' importance needs the extra 'search'."
    elif not results.importances:
        yield "The trials are too few or too alike to give the settings' importance."
    elif len(progress.trials) < _FEW_TRIALS:
        yield f"From under {_FEW_TRIALS} trials, the settings' importance is a rough guide."


def _about_runs(study: Study) -> Iterator[str]:
    missing = collections.Counter(filter(None, (e.outcome.why_missing for e in study.entries)))
    if missing:
        causes = ", ".join(f"{cause}: {runs}" for cause, runs in missing.most_common())
        yield f"No score for {missing.total()} of {len(study.entries)} runs ({causes})."
    has_evaluations = any(entry.run.written_at(run_files.EVALUATIONS) for entry in study.entries)
    if "no training game" in missing and has_evaluations:
        yield "--scores=evaluation would use the evaluator's games."
    if early := sum(entry.outcome.is_early for entry in study.scored):
        yield (
            f"† {early} of the runs ended early, at their stop score or their dataset's end, "
            "and count with their last score."
        )
    if rolled := sum(entry.outcome.has_rollovers for entry in study.scored):
        yield f"A game's score counter rolled over in {rolled} of the runs, so it scored too low."
    if not study.pools:
        return
    families = grouped(study.scored, lambda entry: family(entry.run)).values()
    if any(len({budget_frames(entry.run) for entry in each}) > 1 for each in families):
        yield "The budgets differ, and so do the learning rates at the cut, which fall over them."
    pools = grouped(study.scored, lambda entry: entry.task).values()
    for key in ("env.kwargs", "env.wrappers"):
        if any(len({value_of(entry.run.settings, key) for entry in each}) > 1 for each in pools):
            yield (
                f"The variants differ in {key}. So a higher score may come from an easier task or "
                "larger rewards, and not from a better agent."
            )
    if study.rule.pick == "best":
        return
    if study.rule.scores == "evaluation":
        if old := sum(
            (e.outcome.score_frames or 0) < _LATE_ENOUGH * (study.rule.frames or e.outcome.frames)
            for e in study.scored
        ):
            yield f"{old} of the runs were last evaluated well before their end."
    elif not study.rule.window_frames and (
        few := sum(len(entry.outcome.curve.scores) < SCORE_WINDOW_GAMES for entry in study.scored)
    ):
        yield f"{few} of the runs played under {SCORE_WINDOW_GAMES} games, and average them all."


def _about_comparison(study: Study, comparison: Comparison) -> Iterator[str]:
    noun = comparison.noun
    if comparison.left_out:
        tasks = ", ".join(comparison.left_out)
        yield f"The statistics over {noun}s leave out {tasks}, where some variant has no score."
    if absent := [variant for variant in study.variants if variant not in comparison.aggregates]:
        where = " on any standard game" if noun == "game" else ""
        yield f"Without a score{where}, and so left out: {', '.join(absent)}."
    counts = [runs for each in comparison.run_counts.values() for runs in each]
    if any(max(each) == 1 for each in comparison.run_counts.values()):
        yield f"A variant with one run of each {noun} gets no interval."
    if any(len(each) < sum(each) < _FEW_RUNS_IN_ALL for each in comparison.run_counts.values()):
        yield (
            f"Some variant has under {_FEW_RUNS_IN_ALL} runs in all. From so few, bootstrap "
            "intervals come out too narrow."
        )
    elif min(counts) < _FEW_RUNS and max(counts) > 1:
        yield (
            f"Some {noun}s have under {_FEW_RUNS} runs of a variant. From so few, bootstrap "
            "intervals come out too narrow."
        )
