import gzip

import keras
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from atari_dqn.digits.mnist import Mnist
from atari_dqn.digits.mnist_files import load_mnist
from atari_dqn.digits.symbols import END
from atari_dqn.runtime.errors import UserError
from tests.digits.files import draw_digits, encode_idx, write_mnist

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


@pytest.fixture
def data_dir(tmp_path):
    return write_mnist(tmp_path)


@pytest.mark.parametrize(
    ("name", "is_compressed"),
    [
        (IMAGES, True),
        (IMAGES, False),
        ("train-images-idx3-ubyte", False),
        ("TRAIN-IMAGES.IDX3-UBYTE", False),
        ("train-images-idx3-ubyte/train-images.idx3-ubyte", False),
    ],
)
def test_idx_file_is_read_under_each_usual_name(data_dir, name, is_compressed):
    content = (data_dir / IMAGES).read_bytes()
    (data_dir / IMAGES).unlink()
    (data_dir / name).parent.mkdir(exist_ok=True)
    (data_dir / name).write_bytes(content if is_compressed else gzip.decompress(content))
    training, test = load_mnist(data_dir)
    images, labels = draw_digits(40)
    np.testing.assert_array_equal(training.images[..., 0], images)
    np.testing.assert_array_equal(training.symbols[:, 0], labels)
    assert len(test.images) == 20


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (IMAGES, lambda data: data[:-20], "truncated or corrupt"),
        (IMAGES, lambda data: gzip.decompress(data)[:-1], "31,375 bytes, and should hold 31,376"),
        (IMAGES, lambda data: b"", "holds 0 bytes"),
        (IMAGES, lambda data: b"<html>Forbidden</html>", "not an IDX file of images"),
        (IMAGES, lambda data: encode_idx(np.zeros(40, np.uint8)), "not an IDX file of images"),
        (IMAGES, lambda data: encode_idx(np.zeros((40, 8, 8), np.uint8)), r"shape \(40, 8, 8\)"),
        (LABELS, lambda data: encode_idx(np.zeros(20, np.uint8)), "40 images, but .* 20 labels"),
        (LABELS, lambda data: encode_idx(np.full(40, 26, np.uint8)), "has the label 26"),
    ],
)
def test_invalid_file_raises_user_error(data_dir, name, change, message):
    (data_dir / name).write_bytes(change((data_dir / name).read_bytes()))
    with pytest.raises(UserError, match=message) as raised:
        load_mnist(data_dir)
    assert name in str(raised.value)


def test_missing_file_or_directory_raises_user_error(data_dir):
    with pytest.raises(UserError, match="absent is not a directory"):
        load_mnist(data_dir / "absent")
    (data_dir / LABELS).unlink()
    with pytest.raises(UserError, match="has no file train-labels-idx1-ubyte"):
        load_mnist(data_dir)


def test_keras_loader_is_the_default(monkeypatch):
    def fail_to_download():
        raise Exception("URL fetch failure")

    monkeypatch.setattr(keras.datasets.mnist, "load_data", lambda: (draw_digits(5), draw_digits(2)))
    training, test = load_mnist(None)
    assert (training.images.shape, test.symbols.tolist()) == ((5, 28, 28, 1), [[0], [1]])
    monkeypatch.setattr(keras.datasets.mnist, "load_data", fail_to_download)
    with pytest.raises(UserError, match=r"URL fetch failure.*--data_dir"):
        load_mnist(None)


def test_splits_share_no_digit_or_clutter(tmp_path):
    def create_uniform_digits(values):
        images = np.array(values, np.uint8)[:, None, None] * np.ones((28, 28), np.uint8)
        return images, np.zeros(len(values), np.uint8)

    write_mnist(
        tmp_path, create_uniform_digits([1] * 30 + [2] * 10), create_uniform_digits([3] * 5)
    )
    task = Mnist(60, 60, max_digits=2, clutter_patches=4, validation_fraction=0.25)
    dataset = task.load_dataset(tmp_path)
    splits = dataset.splits | {"batch": dataset.sample_batch(200, np.random.default_rng(0))}
    values = {name: set(np.unique(split.images)) - {0} for name, split in splits.items()}
    assert values == {"batch": {1}, "training": {1}, "validation": {2}, "test": {3}}
    assert [len(split.images) for split in dataset.splits.values()] == [30, 10, 5]


def test_sequence_labels_match_the_pixels_from_left_to_right(data_dir):
    task = Mnist(36, 80, max_digits=3, jitter=3)
    batch = task.load_dataset(data_dir).sample_batch(20, np.random.default_rng(0))
    templates = draw_digits(10)[0][:, :, 7:21]  # No neighbour's ink reaches these columns.
    has_jitter = False
    for image, symbols in zip(batch.images[..., 0], batch.symbols, strict=True):
        windows = sliding_window_view(image, (28, 14)).swapaxes(0, 1)
        _, tops, digits = np.nonzero((windows[:, :, None] == templates).all(axis=(3, 4)))
        assert symbols.tolist() == [*digits, *[END] * (3 - len(digits))]
        has_jitter |= len(set(tops)) > 1
    assert has_jitter and set((batch.symbols != END).sum(axis=1)) == {1, 2, 3}


def test_clutter_adds_ink_outside_the_digit(data_dir):
    clean, cluttered = (
        Mnist(60, 60, clutter_patches=count).load_dataset(data_dir).splits["test"].images
        for count in (0, 4)
    )
    added_pixels = (cluttered != clean).sum(axis=(1, 2, 3))
    assert (cluttered >= clean).all() and 0 < added_pixels.max() <= 4 * 8 * 8
