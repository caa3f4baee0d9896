"""Callbacks that a run has only if its config lists them."""

import dataclasses
import shutil

import gin

from atari_dqn.callbacks.base import Callback, Context
from atari_dqn.evaluation.scoring import Result
from atari_dqn.policies.metadata import copy_policy
from atari_dqn.runtime import files
from atari_dqn.runtime.errors import SettingError


@gin.configurable
@dataclasses.dataclass(frozen=True)
class StopAtScore(Callback):
    """Finishes the run once an evaluation's mean score is at least `score`."""

    score: float | None = None

    def __post_init__(self) -> None:
        if self.score is None:
            raise SettingError("Bind StopAtScore.score.", "Experiment.callbacks")

    def on_evaluation_end(self, context: Context, result: Result) -> None:
        if self.score is not None and result.mean_score >= self.score:
            context.request_stop()


@gin.configurable
@dataclasses.dataclass(frozen=True)
class KeepPolicies(Callback):
    """Copies the policy of each evaluation to `policies/step-N/`."""

    def on_training_start(self, context: Context) -> None:
        # Those after the checkpoint are from steps that the resumed run takes again.
        for path in context.directory.policies.glob(f"step-{'[0-9]' * 12}"):
            if int(path.name.removeprefix("step-")) > context.steps:
                shutil.rmtree(path)

    def on_evaluation_end(self, context: Context, result: Result) -> None:
        context.directory.policies.mkdir(exist_ok=True)
        path = context.directory.policies / f"step-{context.steps:012d}"
        with files.replace_directory(path) as staging:
            copy_policy(context.directory.policy, staging)
