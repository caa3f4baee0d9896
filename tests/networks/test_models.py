import keras
import numpy as np
import pytest
import tensorflow as tf

from atari_dqn.networks.bridge import KerasNetwork
from atari_dqn.networks.export import convert_to_builtin_layers
from atari_dqn.networks.layers import NoisyDense
from atari_dqn.networks.models import QModel
from atari_dqn.networks.sharding import shard_encoder
from atari_dqn.runtime.errors import SettingError
from tests.helpers import create_random_frames

NIPS = QModel(crop_rows=(18, 8), convolutions=((16, 8, 4), (32, 4, 2)), dense_units=(256,))


@pytest.mark.parametrize(
    ("q_model", "shape", "weights"),
    [
        (QModel(), (84, 84, 4), 8224 + 32832 + 36928 + 1606144 + 3078),
        (NIPS, (110, 84, 4), 4112 + 8224 + 663808 + 1542),
    ],
)
def test_parameter_counts_match_the_papers(q_model, shape, weights):
    assert q_model(shape, 6).count_params() == weights
    assert q_model.estimate_size(shape)[0] == weights - 6 * (q_model.dense_units[0] + 1)


@pytest.mark.parametrize(
    ("padding", "shape", "batch_size"),
    [("valid", (84, 84, 4), 17), ("valid", (48, 64, 4), 3), ("same", (84, 84, 4), 5)],
)
def test_sharded_values_and_gradients_match_builtin_layers(padding, shape, batch_size):
    ours = QModel(padding=padding, dense_units=(32,))(shape, 6)
    builtin = convert_to_builtin_layers(ours)
    assert all(type(layer).__module__.startswith("keras.") for layer in builtin.layers)
    frames = tf.constant(create_random_frames(batch_size, shape))

    @tf.function(autograph=False)
    def differentiate(model):
        with tf.GradientTape() as tape:
            q_values = shard_encoder(model, model.output)(frames, True)
            loss = tf.reduce_sum(q_values**2)
        return q_values, *tape.gradient(loss, model.weights)

    graph = differentiate.get_concrete_function(ours).graph
    convolution_count = sum(op.type == "Conv2D" for op in graph.get_operations())
    assert convolution_count == 3 * max(batch_size // 8, 1)
    results = [[x.numpy() for x in differentiate(model)] for model in (ours, builtin)]
    results[1][1] /= 255  # The builtin first kernel has the scaling in it,
    results[1][7] = results[1][7].T  # and the builtin dense kernel is transposed.
    for got, expected in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * np.abs(expected).max())


def test_background_differences_and_dueling_match_hand_computation():
    model = QModel(
        subtract_background=True,
        frame_differences=True,
        input_gain=4,
        convolutions=((5, 2, 2),),
        dense_units=(),
        dueling=True,
    )((2, 2, 3), 4)
    frames = create_random_frames(6, (2, 2, 3))
    model.get_layer("foreground").adapt(frames)
    _, kernel, bias, head, head_bias, _ = model.get_weights()

    x = frames - frames[..., -1:].mean(axis=0).round()
    x = np.concatenate([np.diff(x), x[..., -1:]], axis=-1) * 4 / 255
    streams = np.maximum(np.tensordot(x, kernel, 3) + bias, 0) @ head + head_bias
    expected = streams[:, :1] + streams[:, 1:] - streams[:, 1:].mean(axis=1, keepdims=True)
    for each in (model, convert_to_builtin_layers(model)):
        np.testing.assert_allclose(each(frames), expected, atol=1e-5)


def test_pooling_matches_hand_computation_and_the_size_estimate():
    q_model = QModel(convolutions=((3, 1, 1), (2, 1, 1)), pool_sizes=(2,), dense_units=(4,))
    model, frames = q_model((5, 4, 2), 1), create_random_frames(6, (5, 4, 2))
    first, first_bias, second, second_bias, *_ = model.get_weights()
    x = np.maximum(frames / 255 @ first[0, 0] + first_bias, 0)
    x = x[:, :4].reshape(6, 2, 2, 2, 2, 3).max(axis=(2, 4))
    expected = np.maximum(x @ second[0, 0] + second_bias, 0).reshape(6, 8)
    features = keras.Model(model.input, model.get_layer("flatten").output)(frames)
    np.testing.assert_allclose(features, expected, atol=1e-6)
    assert q_model.estimate_size((5, 4, 2))[0] == model.count_params() - 5


@pytest.mark.parametrize(
    ("pool_sizes", "message"), [((2, 2), "pool_sizes has 2 entries"), ((9,), "an empty output")]
)
def test_invalid_pool_sizes_raise(pool_sizes, message):
    with pytest.raises(SettingError, match=message):
        QModel(convolutions=((3, 1, 1),), pool_sizes=pool_sizes).estimate_size((8, 8, 1))


def test_initial_weights_are_uniform_within_the_fan_in_limit():
    kernel, bias = QModel()((84, 84, 4), 6).get_layer("dense_1").get_weights()
    for weights in (kernel, bias):
        assert 0.95 < np.abs(weights).max() * np.sqrt(3136) <= 1.0001


def test_he_normal_weights_have_variance_two_over_fan_in():
    keras.utils.set_random_seed(0)
    weights = convert_to_builtin_layers(
        QModel(initializer="he_normal")((84, 84, 4), 4)
    ).get_weights()
    for kernel, bias in zip(weights[2::2], weights[3::2], strict=True):
        assert kernel.var() * kernel[..., 0].size == pytest.approx(2, rel=0.1)
        assert not bias.any()


def test_bfloat16_keeps_the_last_layer_in_float32():
    model = QModel()((84, 84, 4), 6, "bfloat16")
    assert [weight.dtype for weight in model.weights] == ["bfloat16"] * 8 + ["float32"] * 2


def test_keras_network_exposes_variables_and_copies_them():
    def build_model():
        dense = keras.layers.Dense(3, kernel_regularizer="l2")
        return keras.Sequential([keras.layers.BatchNormalization(), dense])

    network = KerasNetwork(build_model, tf.TensorSpec((2,), tf.float32))
    copy = network.copy()
    assert network.create_variables().shape == (3,)
    assert (len(network.trainable_variables), len(network.variables)) == (4, 6)
    assert len(network.losses) == 1
    assert {id(v) for v in network.variables}.isdisjoint(id(v) for v in copy.variables)
    np.testing.assert_array_equal(network(tf.ones((1, 2)))[0], network.model(tf.ones((1, 2))))


@pytest.mark.parametrize("separate", [True, False])
def test_each_atom_has_its_own_value_and_centred_advantages(separate):
    model = QModel(convolutions=(), dense_units=(8,), dueling=True, separate_streams=separate)
    model, x = model((5,), 3, atoms=4), np.random.default_rng(0).normal(size=(6, 5))
    if separate:
        value, advantages = (
            keras.Model(model.input, model.get_layer(f"{name}_head").output)(x).numpy()
            for name in ("value", "advantage")
        )
    else:
        both = keras.Model(model.input, model.get_layer("head").output)(x).numpy()
        value, advantages = np.split(both.reshape(6, 4, 4), [1], axis=-1)
    value, advantages = value.reshape(6, 4, 1), advantages.reshape(6, 4, 3)
    expected = value + advantages - advantages.mean(axis=-1, keepdims=True)
    np.testing.assert_allclose(model(x), expected.reshape(6, 12), atol=1e-6)


def test_noisy_layer_matches_an_explicit_noisy_matrix(monkeypatch):
    rng, layer = np.random.default_rng(0), NoisyDense(2)
    layer.build((None, 3))
    np.testing.assert_allclose(layer.kernel_noise, np.full((2, 3), 0.5 / np.sqrt(3)))
    mean, bias, sigma, bias_sigma = (rng.normal(size=w.shape) for w in layer.weights)
    layer.set_weights([mean, bias, sigma, bias_sigma])
    monkeypatch.setattr(keras.random, "normal", lambda *_, **__: tf.constant([4.0, -1, 9, -4, 1]))
    out_noise, in_noise, x = np.array([2, -1]), np.array([3, -2, 1]), rng.normal(size=(4, 3))
    expected = x @ (mean + sigma * np.outer(out_noise, in_noise)).T + bias + bias_sigma * out_noise
    np.testing.assert_allclose(layer(x), expected, atol=1e-5)


def test_dense_initializer_overrides_the_initializer_of_dense_layers():
    q_model = QModel(initializer="glorot_uniform", dense_initializer="fan_in_uniform", noise=0.1)
    model = q_model((84, 84, 4), 6)
    assert not model.get_layer("convolution_1").bias.numpy().any()
    assert 0.95 < np.abs(model.get_layer("dense_1").bias).max() * np.sqrt(3136) <= 1.0001
