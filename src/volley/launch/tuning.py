"""What a search asks of Optuna. Its study is rebuilt from the trials' files every time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from volley.launch.rundir.search_folder import Progress, Search, Trial, Values

# PED-ANOVA tells the better trials from all. With a few dozen, its usual tenth would be two.
_BETTER_SHARE = 0.5
_MIN_TRIALS_FOR_IMPORTANCE = 4


def suggest(progress: Progress, number: int) -> Values:
    """The same trials before it give the same values."""
    search = progress.search
    seed = int(np.random.SeedSequence([number, *search.seeds]).generate_state(1)[0])
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=search.options.startup_trials, seed=seed, constant_liar=True
    )
    study = _study([_as_told(progress, trial) for trial in progress.trials.values()], sampler)
    values = study.ask(_distributions(search)).params
    for key, (low, high, _) in search.ranges.items():
        if isinstance(low, float):  # so that a report can show all the digits that were used
            values[key] = min(max(float(f"{values[key]:.6g}"), low), high)
    return values


def is_hopeless(progress: Progress, trial: Trial) -> bool:
    """Compares it with the complete trials, on the same runs at the same shares of their budget.

    Optuna's pruners take one series of steps, which several runs side by side do not make.
    """
    options, score = progress.search.options, progress.score(trial)
    scores = (progress.score(each, as_far_as=trial) for each in progress.complete)
    rivals = [each for each in scores if each is not None]
    if options.prune_quantile is None or score is None or len(rivals) < options.startup_trials:
        return False
    return bool(score < np.quantile(rivals, options.prune_quantile))


def importances(progress: Progress) -> dict[str, float]:
    """Gives shares that add up to 1, or none if the trials tell too little."""
    ended = [trial for trial in progress.trials.values() if trial.state != "running"]
    if len(ended) < _MIN_TRIALS_FOR_IMPORTANCE or not progress.complete:
        return {}
    # Pruned and failed trials count as the worst, since they show which values to avoid.
    scores = {trial.number: progress.score(trial) or 0.0 for trial in progress.complete}
    ranks = {score: rank for rank, score in enumerate(sorted(scores.values()), start=1)}
    values = [ranks[scores[each.number]] if each.number in scores else 0 for each in ended]
    # Ties with the worst, as among runs that never score, do not make a trial one of the better.
    better = min(sum(value > min(values) for value in values), int(_BETTER_SHARE * len(values)))
    if not better:
        return {}
    trials = [_frozen(progress.search, t, value=v) for t, v in zip(ended, values, strict=True)]
    share = (better - 0.5) / len(values)  # it rounds up
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=share)
    return optuna.importance.get_param_importances(_study(trials), evaluator=evaluator)


def _study(
    trials: Sequence[FrozenTrial], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(trials)
    return study


def _as_told(progress: Progress, trial: Trial) -> FrozenTrial:
    """TPE ranks pruned trials by how far they got. It would ignore failed ones, and repeat them."""
    search, score = progress.search, progress.score(trial)
    if trial.state == "complete":
        return _frozen(search, trial, value=score)
    if trial.state == "running":
        return _frozen(search, trial, state=TrialState.RUNNING)
    steps = sum(len(reached) for runs in trial.scores.values() for reached in runs.values())
    last = {steps: score} if trial.state == "pruned" and score is not None else {}
    return _frozen(search, trial, state=TrialState.PRUNED, intermediate_values=last)


def _frozen(search: Search, trial: Trial, **fields: Any) -> FrozenTrial:
    distributions = _distributions(search)
    return optuna.trial.create_trial(params={**trial.values}, distributions=distributions, **fields)


def _distributions(search: Search) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(sorted(labels)) for key, labels in search.choices.items()
    }
    for key, (low, high, log) in search.ranges.items():
        kind: Any = IntDistribution if isinstance(low, int) else FloatDistribution
        found[key] = kind(low, high, log=log)
    return {key: found[key] for key in search.keys}
