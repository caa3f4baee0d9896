"""Keras' optimizers, under their gin names."""

import gin
import keras

from atari_dqn.config.ranges import Decay, Positive, PositiveSteps


@gin.configurable("RMSprop")
def create_rmsprop(
    learning_rate: Positive = 2.5e-4,
    rho: Decay = 0.95,
    epsilon: Positive = 0.01 / 32**2,
    centered: bool = True,
    global_clipnorm: Positive | None = None,
) -> keras.optimizers.Optimizer:
    """By default the rule of Mnih et al. 2015: rate * g / sqrt(E[g^2] - E[g]^2 + 0.01).

    Their g is the sum over a batch of 32 and ours is the mean, hence the smaller `epsilon`.
    """
    return keras.optimizers.RMSprop(
        learning_rate, rho, epsilon=epsilon, centered=centered, global_clipnorm=global_clipnorm
    )


@gin.configurable("Adam")
def create_adam(
    learning_rate: Positive = 6.25e-5,
    beta_1: Decay = 0.9,
    beta_2: Decay = 0.999,
    epsilon: Positive = 1.5e-4,
    later_learning_rates: tuple[tuple[PositiveSteps, Positive], ...] = (),
    global_clipnorm: Positive | None = None,
) -> keras.optimizers.Optimizer:
    """Each of `later_learning_rates` is a number of updates, and the rate from then on."""
    rate = learning_rate
    if stages := sorted(later_learning_rates):
        rate = keras.optimizers.schedules.PiecewiseConstantDecay(
            [updates - 1 for updates, _ in stages], [rate, *(later for _, later in stages)]
        )
    return keras.optimizers.Adam(rate, beta_1, beta_2, epsilon, global_clipnorm=global_clipnorm)
