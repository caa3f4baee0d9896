"""DQN's hyperparameters, and its learner."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated

import gin
import keras
import numpy as np
import tensorflow as tf
from msgspec import Meta
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.specs import BoundedArraySpec, tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep, Transition

from atari_dqn.agents.agent import DeepQAgent
from atari_dqn.agents.learner import Learner, TrainResult, get_seed_variables
from atari_dqn.agents.losses import huber_loss
from atari_dqn.agents.optimizers import create_rmsprop
from atari_dqn.agents.targets import MaxQ, Target
from atari_dqn.agents.values import Mean, Values
from atari_dqn.agents.weights import WeightCopies, copy_weights, soft_update_weights
from atari_dqn.config.ranges import PositiveSteps, Probability, Size, Steps, declare_field
from atari_dqn.environments.task import ImageFormat
from atari_dqn.networks.architecture import ModelBuilder, to_architecture
from atari_dqn.networks.bridge import KerasNetwork
from atari_dqn.networks.models import QModel
from atari_dqn.networks.sharding import has_convolutional_encoder
from atari_dqn.runtime import graphs
from atari_dqn.runtime.errors import SettingError

_MAX_XLA_WEIGHTS = 200_000

ReturnSteps = Annotated[int, Meta(ge=1, le=100)]


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Dqn:
    """The defaults are those of Mnih et al. 2015."""

    model: ModelBuilder = dataclasses.field(default_factory=QModel)
    optimizer: keras.optimizers.Optimizer = dataclasses.field(default_factory=create_rmsprop)
    values: Values = dataclasses.field(default_factory=Mean)
    loss: Callable[..., tf.Tensor] = declare_field(huber_loss, read_by="Mean")
    auxiliary_losses: Sequence[Callable[..., tf.Tensor]] = ()
    target: Target = dataclasses.field(default_factory=MaxQ)
    target_tau: Annotated[float, Meta(gt=0, le=1)] = 1.0  # Below 1, target updates are soft.
    batch_size: Size = 32
    gamma: Probability = 0.99
    return_steps: ReturnSteps = 1
    # Each pair is a step of the run, and the `return_steps` from then on.
    later_return_steps: tuple[tuple[PositiveSteps, ReturnSteps], ...] = ()
    # Above 0, the exported weights are a moving average over about this many updates.
    average_updates: Steps = 0
    # Each pair is a step of the run, and a factor on the learning rate. It is linear between them.
    learning_rate_factors: tuple[tuple[Steps, Annotated[float, Meta(ge=0, le=1e6)]], ...] = ()


class DqnLearner(Learner):
    """A `DeepQAgent` for `dqn`. One thread may `train` while another calls `compute_q_values`.

    `is_target_update_due(update)` is traced, and says after which updates the target changes.
    """

    def __init__(
        self,
        dqn: Dqn,
        time_step_spec: TimeStep,
        action_spec: BoundedArraySpec,
        is_target_update_due: Callable[[tf.Tensor], tf.Tensor],
        dtype: str = "float32",
        image_format: ImageFormat | None = None,
    ) -> None:
        self._dqn, self._is_target_update_due = dqn, is_target_update_due
        spec = tensor_spec.from_spec(time_step_spec.observation)
        architecture = to_architecture(dqn.model, image_format)
        values = dqn.values.with_loss(dqn.loss) if isinstance(dqn.values, Mean) else dqn.values
        dtype = dtype if architecture.supports_bfloat16(spec) else "float32"

        def build_model(dtype: str) -> keras.Model:
            model = architecture.build_model(
                spec, int(action_spec.maximum) + 1, values.atoms, dtype
            )
            if isinstance(model.output, dict):
                raise SettingError("DQN needs a model with one output and no state.", "Dqn.model")
            return values.add_q_value_output(model)

        self.weights = WeightCopies(build_model, dqn.optimizer, dtype, dqn.average_updates)
        self.export_model = self.weights.average
        self.online = KerasNetwork(lambda: self.weights.working, spec)
        self.target = KerasNetwork(lambda: build_model(dtype), spec)
        actor = KerasNetwork(self.weights.create_actor, spec)
        # bfloat16 would round a soft update's small steps to zero.
        is_rounded = dqn.target_tau < 1 and dtype != "float32"
        self._master_target = build_model("float32") if is_rounded else self.target.model
        self.agent = DeepQAgent(
            time_step_spec,
            action_spec,
            q_network=self.online,
            target_q_network=self.target,
            optimizer=self.weights.optimizer,
            train_step_counter=self.weights.update_counter,
            gamma=dqn.gamma,
            values=values,
            target=dqn.target,
            update_target=self._update_target,
            auxiliary_losses=dqn.auxiliary_losses,
        )
        time_steps, actions = graphs.add_outer_dims((time_step_spec, action_spec))
        transitions = Transition(time_steps, PolicyStep(actions), time_steps)
        self._trace_train_graph(self._train, transitions, time_steps.reward)
        self._actor_graph = graphs.trace_numpy_function(
            graphs.pad_single_example_batch(actor.model),
            time_steps.observation,
            single_threaded=True,
        )

    def broadcast_master(self) -> None:
        super().broadcast_master()
        for target in (self._master_target, self.target.model):
            copy_weights(self.weights.master.weights, target.weights)

    def compute_q_values(self, observations: np.ndarray) -> np.ndarray:
        """Returns the actor's [batch, actions] Q-values for a batch of `observations`."""
        return self._actor_graph(observations)

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        super().set_state(state)
        copy_weights(self._master_target.weights, self.target.model.weights)

    def _get_variable_groups(self) -> dict[str, list[keras.Variable]]:
        models = self.weights.working, self.target.model, self.weights.actor
        return {"target": self._master_target.weights, "seeds": get_seed_variables(*models)}

    def _train(self, transitions: Transition, sample_weights: tf.Tensor) -> TrainResult:
        """Takes [updates * batch_size] of each, and makes one update from each batch in turn."""
        batches = tf.nest.map_structure(
            lambda field: tf.reshape(field, (-1, self._dqn.batch_size, *field.shape[1:])),
            (transitions, sample_weights),
        )

        train: Callable[..., LossInfo] = self.agent.train
        if _benefits_from_xla(self._dqn, self.weights.master):
            train = tf.function(train, jit_compile=True, autograph=False)

        def run_update(index: tf.Tensor, losses: tf.TensorArray, errors: tf.TensorArray) -> tuple:
            loss, extra = train(*tf.nest.map_structure(lambda x: x[index], batches))
            return index + 1, losses.write(index, loss), errors.write(index, extra.td_error)

        count = tf.shape(batches[1])[0]
        arrays = (tf.TensorArray(tf.float32, count) for _ in range(2))
        _, losses, errors = tf.while_loop(lambda i, *_: i < count, run_update, (0, *arrays))
        self.weights.update_average(count)
        return TrainResult(losses.stack(), errors.concat())

    def _update_target(self, update: tf.Tensor) -> None:
        def run_hard_update() -> None:
            copy_weights(self.weights.working.weights, self.target.model.weights)

        @tf.function(jit_compile=True, autograph=False)
        def run_soft_update() -> None:
            master_target = self._master_target.weights
            soft_update_weights(self.weights.master.weights, master_target, self._dqn.target_tau)
            copy_weights(master_target, self.target.model.weights)

        run_update = run_soft_update if self._dqn.target_tau < 1 else run_hard_update
        tf.cond(self._is_target_update_due(update), run_update, lambda: None)


def _benefits_from_xla(dqn: Dqn, model: keras.Model) -> bool:
    """A small dense network's update is mostly op overhead. Users' code may not suit XLA."""
    components = dqn.model, dqn.values, dqn.loss, dqn.target, *dqn.auxiliary_losses
    return (
        all(getattr(each, "__module__", "").startswith("atari_dqn.") for each in components)
        and not has_convolutional_encoder(model)
        and model.count_params() <= _MAX_XLA_WEIGHTS
    )
