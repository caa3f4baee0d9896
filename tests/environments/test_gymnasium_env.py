import re

import gin
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from atari_dqn import api
from atari_dqn.environments.gymnasium_env import Gymnasium
from atari_dqn.networks.architecture import to_architecture
from atari_dqn.networks.models import QModel
from tests.helpers import train_gymnasium
from tools.commands import read_metrics

SPACES = [
    spaces.Box(-1, 1, (3,), np.float64),
    spaces.Box(0, 255, (6, 5, 3), np.uint8),
    spaces.Box(0, 1, (2, 6, 6), np.uint8),
    spaces.Box(0, 255, (5, 6), np.uint8),
    spaces.Box(0, 1, (6, 6, 1), np.float32),
    spaces.Box(-5, 5, (2, 2), np.int16),
    spaces.Discrete(4, start=-1),
    spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.MultiDiscrete([2, 3])])),
]
# JSON changes each of these but the first.
OPTIONS = [{"a": [1, 2.5]}, {0: 5.0, 1: 2}, (1, (2, 3)), {(0, 1): b"wall"}, [{True: None}]]
WRAPPERS = {
    "none": lambda env: env,
    "stack": lambda env: gymnasium.wrappers.FrameStackObservation(env, 2),
    "subset": lambda env: gymnasium.wrappers.TransformAction(
        env, lambda a: a, spaces.Discrete(2, start=3)
    ),
    "scale": lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 3 * reward),
}
events = []


@gin.configurable
def compute_bonus(value=0):
    return value


@gin.configurable
class RecordingEnv(gymnasium.Env):
    """Appends its configuration, and each action that it gets, to `events`."""

    action_space = spaces.Discrete(4, start=3)

    def __init__(self, space_index, option, length=1, reward_function=None):
        self.observation_space = SPACES[space_index]
        self._length, self._reward_function = length, reward_function
        self._configuration = repr((space_index, option, length))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step = 0
        return self.observation_space.sample(), {"varying": self.np_random.choice([1, "a"])}

    def step(self, action):
        self._step += 1
        reward = np.array([self._reward_function()])
        events.append((self._configuration, reward.item(), action))
        return self.observation_space.sample(), reward, self._step == self._length, False, {}


def make_recording_env(wrapper, **options):
    return WRAPPERS[wrapper](RecordingEnv(**options))


gymnasium.register("Recording-v0", make_recording_env)


@pytest.mark.parametrize("seed", range(len(SPACES)))
def test_training_evaluation_and_loaded_policy_see_the_same_env(tmp_path, seed):
    rng = np.random.default_rng(seed)
    wrapper, option = rng.choice(list(WRAPPERS)).item(), OPTIONS[rng.integers(len(OPTIONS))]
    length, bonus = rng.integers(2, 6, 2).tolist()
    options = {"wrapper": wrapper, "space_index": seed, "option": option}
    bindings = [f"Gymnasium.options = {options}", f"RecordingEnv.length = {length}"]
    bindings += ["RecordingEnv.reward_function = @compute_bonus", f"compute_bonus.value = {bonus}"]
    bindings += ["Evaluation.epsilon = 1", "Evaluation.episodes = 15"]
    if seed in (1, 2, 3, 4):
        bindings += ["QModel.convolutions = [(2, 2, 1)]"]
    actions = range(3, 5 if wrapper == "subset" else 7)
    expected_events = {(repr((seed, option, length)), bonus, action) for action in actions}
    expected_score = length * bonus * (3 if wrapper == "scale" else 1)

    events.clear()
    row = read_metrics(train_gymnasium(tmp_path, "Recording-v0", *bindings))[-1]
    assert set(events) == expected_events
    assert row["score"] == row["eval_score"] == expected_score

    events.clear()
    policy = api.load_policy(tmp_path)
    assert api.evaluate(policy).mean_score == expected_score
    assert set(events) == expected_events
    assert policy.card.actions == list(map(str, actions))
    env = policy.task.make_env(1)
    assert policy.q_values(env.reset()[0]).shape == (1, len(actions))


class ConstantEnv(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space=SPACES[0], observation=(0, 0, 0), reward=0.0):
        self.observation_space, self._observation, self._reward = space, observation, reward

    def reset(self, *, seed=None, options=None):
        return self._observation, {}

    def step(self, action):
        return (
            self._observation,
            self._reward if self._reward != "raise" else {}["key"],
            True,
            False,
            {},
        )


gymnasium.register("Constant-v0", ConstantEnv)


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "to_image"),
    [
        ((4, 9, 9), np.uint8, 255, lambda x: x.transpose(1, 2, 0)),
        ((4, 9, 7), np.uint8, 1, lambda x: 255 * x.transpose(1, 2, 0)),
        ((8, 8, 12), np.uint8, 255, lambda x: x),
        ((9, 7), np.float32, 1, lambda x: 255 * x[..., None]),
        ((2, 9, 7, 3), np.uint8, 255, lambda x: np.concatenate(x, axis=-1)),
        ((2, 3, 9, 7), np.uint8, 255, lambda x: np.concatenate(x).transpose(1, 2, 0)),
    ],
)
def test_model_reads_the_layout_and_range_of_the_space(shape, dtype, high, to_image):
    space = spaces.Box(0, high, shape, dtype, seed=0)
    observation = space.sample()
    task = Gymnasium("Constant-v0", {"space": space, "observation": observation})
    q_model, image = QModel(convolutions=((2, 3, 1),), dense_units=()), to_image(observation)
    model = to_architecture(q_model, task.image_format)(task.observation_space.shape, 2)
    (reference := q_model(image.shape, 2)).set_weights(model.get_weights())
    actual = model(task.make_env(1).reset()[0])
    np.testing.assert_allclose(actual, reference(image[None]), atol=1e-5)


def test_ambiguous_layout_needs_a_binding():
    options = {"space": spaces.Box(0, 255, (10, 20, 12), np.uint8)}
    with pytest.raises(api.UserError, match=r"Gymnasium\.data_format"):
        to_architecture(QModel(), Gymnasium("Constant-v0", options).image_format)((10, 20, 12), 2)
    task = Gymnasium("Constant-v0", options, data_format="channels_first")
    assert task.image_format.image_shape == (20, 12, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": np.nan}, "step() of Constant-v0 returned the reward nan"),
        ({"reward": 1e39}, "returned the reward 1e+39"),
        ({"reward": None}, "step() of Constant-v0 failed: TypeError"),
        ({"reward": "raise"}, f"KeyError: 'key' ({__file__}, line"),
        ({"observation": (0, np.inf, 0)}, "reset() of Constant-v0 returned an observation with"),
        ({"observation": (0, 0)}, "an observation of shape (2,) for Box"),
        ({"space": SPACES[3], "observation": np.full((5, 6), 0.5)}, "not all finite uint8"),
    ],
)
def test_faulty_env_is_named_in_the_error(options, message):
    env = Gymnasium("Constant-v0", options).make_env(1)
    with pytest.raises(api.UserError, match=re.escape(message)):
        env.reset()
        env.step(np.array([0]))


def test_nearby_seeds_share_no_episodes():
    first, second = (Gymnasium().make_env(4).reset(seed=seed)[0][:, 0] for seed in (1, 2))
    assert set(first).isdisjoint(second)
