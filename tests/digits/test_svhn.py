import numpy as np
import pytest
from PIL import Image

from atari_dqn.digits.svhn import Svhn
from atari_dqn.digits.svhn_files import read_annotations, read_crop
from atari_dqn.digits.symbols import END
from atari_dqn.runtime.errors import UserError
from tests.digits.files import write_digit_struct, write_house_numbers


@pytest.fixture
def data_dir(tmp_path):
    write_house_numbers(tmp_path / "train", ["19", "7", "205"])
    write_house_numbers(tmp_path / "Test", ["0", "84"])
    return tmp_path


def test_labels_come_from_train_extra_and_test(data_dir, capsys):
    write_house_numbers(data_dir / "extra", ["3", "1234", "6"])
    (data_dir / "extra" / "3.png").unlink()
    dataset = Svhn(max_digits=3, validation_fraction=0.25).load_dataset(data_dir)
    training, validation, test = (split.symbols.tolist() for split in dataset.splits.values())
    assert sorted(training + validation) == [[1, 9, END], [2, 0, 5], [3, END, END], [7, END, END]]
    assert test == [[0, END, END], [8, 4, END]]
    batch = dataset.sample_batch(50, np.random.default_rng(0))
    assert np.unique(batch.symbols, axis=0).tolist() == sorted(training) and len(validation) == 1
    assert batch.images.shape[1:] == (54, 54, 1) and len(np.unique(batch.images, axis=0)) > 30
    output = capsys.readouterr().out
    assert "only 2 of the 3 images" in output and "skipped 1 image with more than 3" in output


@pytest.mark.parametrize("left", [60, -10])
def test_crop_is_the_enlarged_box_of_all_digits(tmp_path, left):
    write_digit_struct(tmp_path, {"1.png": [(1, left, 40, 30, 90), (2, left + 50, 50, 50, 90)]})
    centres = (np.arange(64) + 0.5) / 64 * 130 - 15 - 0.5  # The box is 100x100.
    rows, columns = np.indices((200, 200), np.uint8)
    for ramp, expected in [(rows, 40 + centres[:, None]), (columns, (left + centres).clip(0))]:
        Image.fromarray(ramp).save(tmp_path / "1.png")
        [annotation] = read_annotations(tmp_path)
        assert np.abs(read_crop(annotation) - expected).max() < 1


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.rename(x.with_name("other")), "has no directory train/"),
        (lambda x: (x / "digitStruct.mat").unlink(), "has no digitStruct.mat"),
        (lambda x: truncate_file(x / "digitStruct.mat"), "digitStruct.mat is truncated"),
        (lambda x: (x / "digitStruct.mat").write_text("MATLAB 5.0"), "a MATLAB 7.3 file"),
        (lambda x: truncate_file(x / "2.png"), "2.png is truncated or not an image"),
        (lambda x: write_digit_struct(x, {"9.png": [(1, 0, 0, 5, 5)]}), "none of the 1 images"),
        (lambda x: write_digit_struct(x, {"1.png": [(11, 0, 0, 5, 5)]}), r"labels \[11"),
        (lambda x: write_digit_struct(x, {"1.png": [(1, 0, 0, 0, 5)]}), "box that is empty"),
        (lambda x: write_digit_struct(x, {"1.png": [(1, 90, 0, 5, 5)]}), "1.png is 56x28"),
        (lambda x: write_house_numbers(x, ["123456"]), "more digits than Svhn.max_digits"),
    ],
)
def test_invalid_data_raises_user_error(data_dir, change, message):
    change(data_dir / "train")
    with pytest.raises(UserError, match=message):
        Svhn().load_dataset(data_dir)


def test_data_dir_is_required():
    with pytest.raises(UserError, match="SVHN needs --data_dir"):
        Svhn().load_dataset(None)
