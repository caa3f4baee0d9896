import itertools

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from atari_dqn.digits.models import ConvolutionalBaseline, Dram, Ram
from atari_dqn.digits.optimizer import FlatteningMuon
from atari_dqn.digits.readers import GlimpseReader
from atari_dqn.digits.serving import create_serving_module
from atari_dqn.digits.symbols import END, decode_symbols, reverse_digits
from tests.helpers import create_random_frames

SMALL = {"patch_size": 4, "patches": 2, "glimpse_units": 8, "core_units": 8}


def randomize_weights(reader):
    rng = np.random.default_rng(0)
    for weight in reader.trainable_weights:
        weight.assign(rng.normal(0, 0.5, weight.shape))
    return reader


@pytest.mark.parametrize("is_joined", [False, True])
def test_decode_symbols_matches_an_exhaustive_search(is_joined):
    logits = np.random.default_rng(0).normal(size=(2, 30, 3, 11)) + (np.arange(11) == END)
    forward, backward = scipy.special.log_softmax(logits, axis=-1).astype(np.float32)

    def score_sequence(row, digits):
        pairs = [(forward, digits), (backward, digits[::-1])][: 1 + is_joined]
        totals = [sum(x[row, i, s] for i, s in enumerate((*d, END)[:3])) for x, d in pairs]
        return sum(totals) / len(totals)

    sequences = [x for n in (1, 2, 3) for x in itertools.product(range(10), repeat=n)]
    symbols, scores = decode_symbols(tf.constant(forward), backward if is_joined else None)
    for row in range(30):
        score, best = max((score_sequence(row, digits), digits) for digits in sequences)
        assert symbols[row].numpy().tolist() == [*best, END, END][:3]
        assert float(scores[row]) == pytest.approx(score, abs=1e-4)
    assert set(np.sum(symbols != END, axis=1)) == {1, 2, 3}


def test_reverse_digits_keeps_the_end_last():
    symbols = tf.constant([[1, 2, END], [3, 4, 5]])
    assert reverse_digits(symbols).numpy().tolist() == [[2, 1, END], [5, 4, 3]]


def test_loss_and_location_gradient_match_a_hand_computation():
    """The stub gives digit 0 a probability of 1/2, and each other symbol 1/20."""
    means = tf.Variable(tf.zeros((4, 2)))

    def create_state(images):
        ones = tf.ones((len(images), 1))
        return {
            "cores": [ones],
            "mean": tf.gather(means, images),
            "baseline": ones * [0.1, 0],
            "logits": ones * np.log([10] + [1] * 10),
        }

    reader = GlimpseReader(create_state, lambda x: create_state(x["images"]), [1] * 3, (0.5, 0.25))
    symbols = tf.constant([[7, 0, 0], [0, END, END], [0, 0, 0], [0, 7, 0]])
    rewards = [[0.05], [0.5, 0.05], [0.5, 0.5, 0.5], [0.5, 0.05]]  # To the first error or END.
    with tf.GradientTape() as tape:
        loss = reader.compute_total_loss(tf.range(4), symbols, tf.ones((4, 3, 2)))
    advantages = [
        np.array([np.dot(x[t:], [1 / 2, 1 / 4, 1 / 8][: len(x) - t]) - 0.1 for t in range(len(x))])
        for x in rewards
    ]
    expected_loss = -np.log(np.concatenate(rewards)).sum() + (np.concatenate(advantages) ** 2).sum()
    assert float(loss) == pytest.approx(expected_loss, rel=1e-5)
    expected_gradient = -0.3 * np.outer([x.sum() for x in advantages], [1 / 0.5, 1 / 0.25])
    gradient = tf.convert_to_tensor(tape.gradient(loss, means))
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5)


def test_dram_context_steers_the_glimpses_but_does_not_reach_the_classifier():
    reader = randomize_weights(Dram(**SMALL).build_reader((32, 32, 1), 2))
    images = create_random_frames(2, (32, 32, 1)).astype(np.float32) / 255
    images[1, 8:24, 8:24] = images[0, 8:24, 8:24]
    first = reader.start(images)
    inputs = {
        "images": tf.constant(images),
        "location": tf.zeros((2, 2)),
        "phase": tf.zeros((2, 2)),
    }
    second = reader.step(inputs | {"cores": first["cores"]})
    np.testing.assert_allclose(*second["logits"], atol=1e-5)
    assert not np.allclose(*first["mean"]) and not np.allclose(*second["mean"])


def test_search_glimpses_belong_to_the_first_digit():
    def build_reader(positions, **settings):
        return randomize_weights(Dram(**SMALL, **settings).build_reader((16, 16, 1), positions))

    images = tf.constant(create_random_frames(2, (16, 16, 1)) / 255, tf.float32)
    reader = build_reader(2, glimpses=1, search_glimpses=1)
    actual, locations = reader.read_images(images, tf.zeros((2, 3, 2)))
    expected, _ = build_reader(1, glimpses=2).read_images(images, tf.zeros((2, 2, 2)))
    np.testing.assert_allclose(actual[:, :1], expected, atol=1e-5)
    assert (actual.shape, locations.shape) == ((2, 2, 11), (2, 3, 2))


@pytest.mark.parametrize(
    ("is_finest_only", "channels", "wide_values"), [(False, 2, 0), (True, 1, 16)]
)
def test_convolve_finest_only_sends_the_wider_patches_past_the_convolutions(
    is_finest_only, channels, wide_values
):
    model = Ram(**SMALL, glimpses=1, convolutions=((3, 3, 1),), convolve_finest_only=is_finest_only)
    reader = randomize_weights(model.build_reader((16, 16, 1), 1))
    shapes = [tuple(weight.shape) for weight in reader.step.trainable_weights]
    assert {(3, 3, channels, 3), (2 * 2 * 3 + wide_values, 8)} <= set(shapes)
    images = np.zeros((3, 16, 16, 1), np.float32)
    images[1, 4, 4] = images[2, 0, 0] = 1  # In the wider patch alone, and in neither patch.
    inputs = {"images": images, "location": np.zeros((3, 2)), "phase": np.zeros((3, 2))}
    logits = reader.step(inputs | {"cores": [np.zeros((3, 8))]})["logits"].numpy()
    assert [np.allclose(logits[0], row, atol=1e-5) for row in logits[1:]] == [False, True]


def test_random_locations_are_uniform():
    reader = Ram(glimpses=1, random_locations=True, **SMALL).build_reader((8, 8, 1), 1)
    module, _ = create_serving_module([reader], (8, 8, 1), 0)
    locations = module.single_pass(create_random_frames(2000, (8, 8, 1)))["locations"]
    np.testing.assert_allclose(np.histogram(locations, 4, (-1, 1))[0], 1000, rtol=0.15)


def test_location_samples_average_the_log_probabilities():
    reader = randomize_weights(Ram(glimpses=1, **SMALL).build_reader((16, 16, 1), 1))
    module, flop = create_serving_module([reader], (16, 16, 1), 100)
    images = create_random_frames(4, (16, 16, 1))
    noise = np.random.default_rng(1).standard_normal((4 * 2000, 1, 2), np.float32)
    passes, _ = reader.read_images(tf.repeat(images / np.float32(255), 2000, axis=0), noise)
    expected = np.reshape(passes, (4, 2000, 11)).mean(axis=1)[:, :END].max(axis=1)
    averaged = module.serving_default(images)["log_probability"]
    np.testing.assert_allclose(averaged, expected, atol=0.15)
    assert np.abs(module.single_pass(images)["log_probability"] - expected).max() > 0.15
    alone = module.serving_default(images[3:])["log_probability"]
    np.testing.assert_allclose(alone, averaged[3:], atol=1e-5)
    assert flop["serving_default"] == 100 * flop["single_pass"]


def test_count_flop_matches_a_hand_count():
    baseline = ConvolutionalBaseline(((4, 3, 2),), (5,)).build_reader((8, 12, 1), 2)
    assert baseline.count_flop() == 2 * (4 * 6 * 9 * 4 + 4 * 6 * 4 * 5 + 5 * 22)
    ram = Ram(glimpses=3, **SMALL).build_reader((8, 12, 1), 1)
    retina, heads = 2 * 4 * 8 * 12 + 2 * 4 * 4 * 12, 8 * (4 + 4 + 11)
    glimpse_network, core = 32 * 8 + 2 * 32 + 40 * 8, 16 * 8
    assert ram.count_flop() == 2 * (3 * (retina + glimpse_network + core + heads) + 2 + 2)


def test_muon_updates_a_convolution_kernel_as_keras_updates_its_matrix():
    gradient = np.random.default_rng(0).standard_normal((3, 3, 4, 16), np.float32)
    kernel, matrix = keras.Variable(0 * gradient), keras.Variable(np.zeros((36, 16), np.float32))
    FlatteningMuon(0.0).apply([tf.constant(gradient)], [kernel])
    keras.optimizers.Muon(momentum=0.9, ns_steps=3).apply([gradient.reshape(36, 16)], [matrix])
    np.testing.assert_allclose(kernel.numpy().reshape(36, 16), matrix.numpy(), atol=1e-8)
