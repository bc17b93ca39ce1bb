"""A hook that stops a run once its evaluations no longer improve.

volley train --hooks=examples/early_stopping.py:EarlyStopping --set=evaluator.every_frames=100k
"""

from volley import extend as vx

PATIENCE_EVALUATIONS = 3


class EarlyStopping(vx.Hook):
    def on_evaluation(self, run: vx.Run, evaluation: vx.EvaluationResult) -> None:
        scores = run.state.setdefault("scores", [])  # which a resume brings back
        scores.append(evaluation.mean_score)
        since_best = len(scores) - 1 - scores.index(max(scores))
        run.log("evaluations_since_best", since_best)
        if since_best >= PATIENCE_EVALUATIONS:
            run.stop(f"no evaluation has beaten {max(scores):g}")
