from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import agefl
from agefl_client.parts import Parts
from agefl_client.settings import Learning
from agefl_client.task import Task

PIXELS = np.random.default_rng(0).integers(256, size=(12, 16, 16), dtype=np.uint8)
LABELS = np.arange(12) % 3
CLEAN = {"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS, "y_test": LABELS}
NAMES = np.array(["cat", "dog", "eel"])[LABELS]
pytestmark = pytest.mark.filterwarnings("ignore::agefl.Note")


def task_for(changes, model=None):
    np.savez("d.npz", **{name: a for name, a in (CLEAN | changes).items() if a is not None})
    return Task(Learning(dataset=str(Path("d.npz"))), Parts(model=model), devices=2, seed=0)


def as_the_model_sees_it(task):
    return [
        (task.preparation.input_format.apply(split.inputs), split.labels)
        for split in (task.data.train, task.data.test)
    ]


def both(inputs):
    return {"x_train": inputs, "x_test": inputs}


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(256, 3))


@pytest.mark.parametrize("model", [None, perceptron])
@pytest.mark.parametrize(
    "changes",
    [
        {"x_train": None, "X_Train": PIXELS, "y_test": None, "Y_TEST": LABELS},
        {"y_train": NAMES, "y_test": NAMES.astype("S")},
        {"y_train": LABELS.astype(str), "y_test": LABELS[:, None].astype(float)},
        both(PIXELS.astype(np.int64)),
        both(PIXELS.astype(">u2")),
        both(PIXELS.astype(float)),
        both(PIXELS[..., None]),
        both(np.asfortranarray(PIXELS)),
        {"x_test": PIXELS.astype(np.float32)},
        {"x_train": PIXELS.astype(np.int32)},
    ],
)
def test_a_file_as_people_save_it_gives_what_a_clean_one_does(changes, model):
    expected = (torch.from_numpy(PIXELS)[:, None] / 127.5 - 1, torch.from_numpy(LABELS))
    torch.testing.assert_close(as_the_model_sees_it(task_for(changes, model)), [expected] * 2)


def test_numbers_that_are_spelt_out_keep_their_order():
    labels = np.arange(12)
    task = task_for({"y_train": labels.astype(str), "y_test": labels})
    assert task.data.train.labels.tolist() == labels.tolist()


def test_text_that_spells_other_numbers_names_classes():
    codes = np.array(["-1", "900", "10001"])[LABELS]
    assert (
        task_for({"y_train": codes, "y_test": codes}).data.test.labels.tolist() == LABELS.tolist()
    )


@pytest.mark.parametrize(
    ("inputs", "model", "note", "top"),
    [
        (PIXELS * 1.0, perceptron, "taken for pixels", 1),
        (PIXELS * 0.5, None, "taken for pixels", 0),
        (PIXELS * 0.5, perceptron, "are not scaled", 127.5),
        (PIXELS.astype(int) * 16, None, "are not scaled", 4080),
    ],
)
def test_a_guess_about_pixels_is_stated(inputs, model, note, top):
    with pytest.warns(agefl.Note, match=note):
        (seen, _), _ = as_the_model_sees_it(task_for(both(inputs), model))
    assert seen.max() == top


class Recurrent(nn.GRU):
    def forward(self, series):
        return super().forward(series)[0][:, -1]


@pytest.mark.parametrize(
    ("inputs", "model", "shape"),
    [
        (np.ones((12, 20, 3)), lambda: Recurrent(3, 3, batch_first=True), (20, 3)),
        (PIXELS / 255, lambda: nn.Sequential(nn.Conv2d(1, 3, 16), nn.Flatten()), (1, 16, 16)),
        (PIXELS[:, 0].astype(int), lambda: nn.EmbeddingBag(256, 3), (16,)),
        (PIXELS % 3 * 1.0, perceptron, (16, 16)),
        (PIXELS.astype(int) % 2, perceptron, (16, 16)),
        (PIXELS[:, 0], lambda: nn.EmbeddingBag(256, 3), (16,)),
    ],
)
def test_series_scaled_images_and_tokens_keep_their_values(inputs, model, shape):
    (seen, _), _ = as_the_model_sees_it(task_for(both(inputs), model))
    assert seen.shape[1:] == shape
    np.testing.assert_allclose(seen.reshape(inputs.shape), inputs, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "has no y_test"),
        ({"x_test": None, "X_test": PIXELS, "X_TEST": PIXELS}, "has both X_test and X_TEST"),
        (both(np.full((12, 16, 16), np.nan)), "x_train holds NaN"),
        ({"x_test": PIXELS / 255}, "x_train holds uint8 from 0 to 255, but x_test float32"),
        ({"x_train": PIXELS * 1.0, "x_test": PIXELS / 255}, "but x_test float32 from 0 to 1"),
        ({"y_train": LABELS - 1}, "labels in y_train must be whole numbers"),
        ({"y_test": np.arange(12)}, "y_test has the label 11"),
        (
            {"y_train": NAMES, "y_test": np.char.upper(NAMES)},
            "the label 'CAT', which y_train lacks",
        ),
        ({"y_train": NAMES.astype(object)}, "array of Python objects"),
        ({"y_train": np.zeros(11)}, "each sample needs a row in both"),
        ({"x_test": np.tile(PIXELS, 2)}, "x_test has samples of shape"),
        (both(np.zeros((12, 9))), "needs images"),
    ],
)
def test_data_that_does_not_fit_is_refused_with_the_cause(changes, message):
    with pytest.raises(agefl.InputError, match=message):
        task_for(changes)
