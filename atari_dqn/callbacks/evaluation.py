"""Evaluates the exported policy, so that the score is that of what users load."""

import gc

import msgspec

from atari_dqn.callbacks.base import Callback, Context
from atari_dqn.evaluation.scoring import evaluate_policy
from atari_dqn.policies import metadata
from atari_dqn.policies.policy import Policy
from atari_dqn.runs import formats
from atari_dqn.runs.directory import POLICY_METADATA_FILE
from atari_dqn.runtime import files
from atari_dqn.runtime.console import format_count, format_score, print_message


class EvaluationCallback(Callback):
    """Evaluates with `seed` every `every_steps`, and maintains `best_policy/`."""

    name = "evaluation"

    def __init__(self, every_steps: int, seed: int) -> None:
        self.every_steps, self._seed = every_steps, seed

    def on_training_start(self, context: Context) -> None:
        files.recover_directory(context.directory.best_policy)

    def on_interval(self, context: Context) -> None:
        self._evaluate(context)
        context.evaluated_policy = None
        gc.collect()  # A loaded policy is a reference cycle, which Python would keep for hours.

    def _evaluate(self, context: Context) -> None:
        def report_progress(finished_episodes: int) -> None:
            for callback in context.callbacks.values():
                callback.on_evaluation_progress(context, finished_episodes)
            context.raise_if_interrupted()

        context.export_policy()
        policy = context.evaluated_policy = Policy(context.directory.policy)
        result = evaluate_policy(policy, policy.card.protocol, self._seed, report_progress)
        _update_best_policy(context, policy, result.mean_score)
        context.scalars["eval_score"] = result.mean_score
        truncated = f", {result.games_cut_short} truncated" * bool(result.games_cut_short)
        print_message(
            f"Evaluation at {context.steps:,} steps: mean score {format_score(result.mean_score)} "
            f"over {format_count(result.episodes, 'episode')}{truncated} ({result.protocol})"
        )
        for callback in context.callbacks.values():
            callback.on_evaluation_end(context, result)


def _update_best_policy(context: Context, policy: Policy, score: float) -> None:
    # The best score is stored with its weights, so that a crash cannot separate them.
    path = context.directory.best_policy / POLICY_METADATA_FILE
    best = formats.read_record(path, metadata.PolicyMetadata).eval_score if path.exists() else None
    if best is None or score >= best:
        with files.replace_directory(path.parent) as staging:
            copied = metadata.copy_policy(policy.snapshot_directory, staging)
            scored = msgspec.structs.replace(copied, eval_score=score)
            formats.write_record(staging / POLICY_METADATA_FILE, scored)
