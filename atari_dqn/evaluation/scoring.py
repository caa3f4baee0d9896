"""A policy's score under a protocol."""

import concurrent.futures
import contextlib
import dataclasses
import threading
from collections.abc import Callable

import numpy as np

from atari_dqn.environments.atari import Atari, format_variant
from atari_dqn.environments.protocol import Evaluation
from atari_dqn.evaluation import reference_scores
from atari_dqn.evaluation.episodes import run_episodes
from atari_dqn.policies.policy import Policy
from atari_dqn.runtime.console import format_count, format_score

_WORKER_COUNT = 15  # Fixed, so that a seed means the same episodes on every machine.
_THREAD_COUNT = 2  # The emulators of one step while the other runs the network.


@dataclasses.dataclass(frozen=True)
class Result:
    """The fields are the keys of `evaluate --json`."""

    game: str
    mean_score: float
    std_score: float
    min_score: float
    max_score: float
    human_normalized_score: float | None
    baseline: reference_scores.Baseline | None
    episodes: int
    games_cut_short: int  # The number of truncated episodes.
    scores: list[float]
    steps: int
    epsilon: float
    max_game_frames: int
    seed: int
    lengths: list[int]  # In steps.
    truncated: list[bool]
    # These are None unless the task is Atari.
    max_noop_frames: int | None
    sticky_action_probability: float | None
    mode: int | None
    difficulty: int | None

    @property
    def protocol(self) -> str:
        text = f"epsilon {self.epsilon:g}, at most {self.max_game_frames:,} frames"
        if self.max_noop_frames is not None:
            text += f", up to {self.max_noop_frames} no-ops"
            text += f", sticky actions {self.sticky_action_probability:g}"
        return text + format_variant(self.mode, self.difficulty)

    def __str__(self) -> str:
        lines = [
            f"{self.game}: mean score {format_score(self.mean_score)} over "
            f"{format_count(self.episodes, 'episode')} (standard deviation "
            f"{format_score(self.std_score)}, from {self.min_score:.12g} to {self.max_score:.12g})",
            f"Protocol: {self.protocol}, seed {self.seed}. Truncated: {self.games_cut_short}.",
        ]
        if self.baseline:
            lines.append(
                f"Human-normalized: {self.human_normalized_score:.1%} (random "
                f"{self.baseline.random:g}, human {self.baseline.human:g}; {self.baseline.source})"
            )
        return "\n".join(lines)


def evaluate_policy(
    policy: Policy,
    protocol: Evaluation,
    seed: int,
    on_progress: Callable[[int], None] | None = None,
) -> Result:
    """`on_progress(finished_episodes)` is called several times a second, and may raise to stop."""
    scores, lengths = [0.0] * protocol.episodes, [0] * protocol.episodes
    truncated: dict[int, bool] = {}
    stop_event = threading.Event()

    def run_workers(episodes_by_worker: list[range]) -> None:
        with contextlib.closing(run_episodes(policy, protocol, seed, episodes_by_worker)) as steps:
            for step in steps:
                scores[step.episode_index] += step.reward
                lengths[step.episode_index] += 1
                if step.terminated or step.truncated:
                    truncated[step.episode_index] = not step.terminated
                if stop_event.is_set():
                    return

    episodes = range(protocol.episodes)
    by_worker = [episodes[first::_WORKER_COUNT] for first in episodes[:_WORKER_COUNT]]
    by_thread = [by_worker[first::_THREAD_COUNT] for first in range(_THREAD_COUNT)]
    with concurrent.futures.ThreadPoolExecutor(_THREAD_COUNT) as executor:
        try:
            pending = {executor.submit(run_workers, each) for each in by_thread}
            while pending:
                done, pending = concurrent.futures.wait(pending, timeout=0.1)
                for future in done:
                    future.result()
                if on_progress:
                    on_progress(len(truncated))
        finally:
            stop_event.set()

    task, mean_score = protocol.apply_to_task(policy.task), float(np.mean(scores))
    atari = task if isinstance(task, Atari) else None
    # The human scores are those of each game's default variant.
    is_default_variant = atari is not None and not atari.mode and not atari.difficulty
    baseline = reference_scores.find_baseline(task.name) if is_default_variant else None
    return Result(
        game=task.name,
        mean_score=mean_score,
        std_score=float(np.std(scores)),
        min_score=min(scores),
        max_score=max(scores),
        human_normalized_score=baseline.normalize(mean_score) if baseline else None,
        baseline=baseline,
        episodes=protocol.episodes,
        games_cut_short=sum(truncated.values()),
        scores=scores,
        steps=sum(lengths),
        epsilon=protocol.epsilon,
        max_game_frames=protocol.max_game_frames,
        seed=seed,
        lengths=lengths,
        truncated=[truncated[index] for index in episodes],
        max_noop_frames=atari.max_noop_frames if atari else None,
        sticky_action_probability=atari.sticky_action_probability if atari else None,
        mode=atari.mode if atari else None,
        difficulty=atari.difficulty if atari else None,
    )
