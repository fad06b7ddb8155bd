"""Data as people have it: by owner, as dicts and Hugging Face data sets, and with augmentation."""

import datasets
import numpy as np
import pytest
import torch
from flwr_datasets.partitioner import NaturalIdPartitioner, PathologicalPartitioner
from PIL import Image
from torch import nn

import agefl
from agefl_client.data.augmentation import crop_and_flip
from agefl_client.models.resnet import ResNet18
from agefl_client.parts import Parts
from agefl_client.settings import Learning
from agefl_client.task import Task
from tests.plugins import blobs, linear
from tests.support import BLOBS, played

INPUTS = np.random.default_rng(0).normal(size=(60, 8)).astype(np.float32)
LABELS = np.arange(60) % 3
IMAGES = np.random.default_rng(0).integers(256, size=(12, 16, 16, 3), dtype=np.uint8)


def task_of(devices=3, parts=None, **settings):
    parts = Parts(**{"model": linear} | (parts or {}))
    return Task(Learning(**settings), parts, devices=devices, seed=0)


def saved(**more):
    np.savez("d.npz", x_train=INPUTS, y_train=LABELS, x_test=INPUTS, y_test=LABELS, **more)
    return "d.npz"


@pytest.mark.parametrize(
    ("key", "names"),
    [("owner_train", [0, 1, 2]), ("Owner", ["2", "9", "10"]), ("owner_train", [b"a", b"b ", b"c"])],
)
def test_a_natural_partition_gives_each_device_one_owners_samples(key, names):
    owners = np.repeat(names, [10, 20, 30])[::-1]
    task = task_of(dataset=saved(**{key: owners}), partition="Natural")
    assert [part.tolist() for part in task.partitions] == [
        list(range(*ends)) for ends in ((50, 60), (30, 50), (0, 30))
    ]
    with pytest.warns(agefl.Note, match="names its owners, but is dealt at random"):
        assert len(task_of(dataset="d.npz").partitions[0]) == 20


@pytest.mark.parametrize(
    ("owners", "function", "message"),
    [
        ({}, None, "names no owners"),
        ({"owner_train": LABELS % 2}, None, "has 2 owners, so set network.devices"),
        ({"owner_train": LABELS[1:]}, None, "owner_train has 59 values for 60 samples"),
        ({}, lambda *_: [[0], [1]], "gives 2 partitions"),
        ({}, lambda *_: [[0], [], [1]], "gives device 1 no sample"),
        ({}, lambda *_: [[0], [-1], [1]], "device 1 must get a list of numbers from 0 to 59"),
        ({}, lambda *_: [[0], LABELS == 1, [1]], "device 1 must get a list of numbers"),
        ({}, lambda *_: [[0], [2, 2], [1]], "gives device 1 a sample twice"),
    ],
)
def test_a_partition_that_cannot_be_right_is_refused(owners, function, message):
    task = task_of(parts={"partition": function}, dataset=saved(**owners), partition="natural")
    with pytest.raises(agefl.InputError, match=f"learning.partition natural: .*{message}"):
        _ = task.partitions


@pytest.mark.slow
def test_a_device_is_tested_on_its_own_test_samples_or_else_on_its_own_classes():
    def always_class_0(model, inputs, labels, config):
        model.load_state_dict({"weight": torch.zeros(3, 8), "bias": torch.eye(3)[0]})

    def accuracies(**owners):
        changes = {"learning.dataset": saved(**owners), "learning.partition": "natural"}
        changes |= {"network.devices": 2, "rounds": 1}
        return played(BLOBS | changes, learning_trainer=always_class_0).devices["accuracy"].tolist()

    assert accuracies(owner_train=LABELS == 2) == pytest.approx([0.5, 0])
    assert accuracies(owner_train=LABELS == 2, owner_test=LABELS == 0) == [0, 1]


def test_a_hugging_face_data_set_on_disk_is_read_like_an_npz_file_and_split_by_a_partitioner():
    columns = {"img": list(map(Image.fromarray, IMAGES)), "kind": ["cat", "dog"] * 6}
    table = datasets.Dataset.from_dict(columns | {"writer": list("aabbbbcccccc")})
    hidden = table.remove_columns("kind").add_column("kind", [-1] * 12)
    datasets.DatasetDict(train=table, test=hidden, validation=table).save_to_disk("pets")
    np.savez(
        "d.npz", x_train=IMAGES, y_train=columns["kind"], x_test=IMAGES, y_test=columns["kind"]
    )
    parts = {"dataset": lambda: datasets.load_from_disk("pets"), "model": None}
    with pytest.raises(agefl.InputError, match=r"img, writer, kind; set learning\.label_column"):
        task_of(parts=parts)
    parts["partition"] = NaturalIdPartitioner("writer")
    ours, files = (
        task_of(parts=parts, dataset="mine:pets", label_column="kind"),
        task_of(parts={"model": None}, dataset="d.npz"),
    )
    inputs = [task.preparation.input_format.apply(task.data.train.inputs) for task in (ours, files)]
    assert torch.equal(*inputs) and ours.data.train.labels.equal(files.data.train.labels)
    assert [part.tolist() for part in ours.partitions] == [[0, 1], [2, 3, 4, 5], list(range(6, 12))]


def test_a_partitioner_also_splits_data_that_is_not_hugging_faces():
    def partitioner():
        return PathologicalPartitioner(3, "label", 1, class_assignment_mode="first-deterministic")

    task = task_of(parts={"partition": partitioner}, dataset=saved())
    assert [set(LABELS[part]) for part in task.partitions] == [{0}, {1}, {2}]


def test_samples_that_are_dicts_train_like_pairs():
    def as_dicts():
        return [[{"Image": x, "label": int(y)} for x, y in part] for part in blobs()]

    pairs, dicts = played(BLOBS), played(BLOBS, learning_dataset=as_dicts)
    assert pairs.summary["model_sha256"] == dicts.summary["model_sha256"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"x": "hello", "y": 0}], "tokenize them"),
        ([{"x": [1], "y": 0}, {"x": [1, 2], "y": 0}], "pad the sequences"),
        ([(1, 2, 3)], r"\(input, label\) pairs, or dicts"),
        ([], "one is empty"),
    ],
)
def test_samples_that_cannot_be_read_name_the_cause(rows, message):
    with pytest.raises(agefl.InputError, match=message):
        task_of(parts={"dataset": (rows, rows)})


@pytest.mark.slow
def test_a_frozen_transformer_gets_its_attention_mask_and_uploads_only_its_head():
    from transformers import BertConfig, BertForSequenceClassification

    def bert():
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        model = BertForSequenceClassification(
            BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        )
        model.bert.requires_grad_(False)
        return model

    rows = [
        {"input_ids": [1, 2 + n, 7, 7], "attention_mask": [1, 1, n % 2, 0], "label": n % 2}
        for n in range(12)
    ]
    objects = {"dataset": (rows, rows), "model": bert}
    changes = {"rounds": 1, "network.buffer_samples": 4, "scheduler.name": "fixed"}
    folder = played(changes, **{f"learning_{key}": each for key, each in objects.items()}).folder
    results = agefl.Results(folder, **objects)
    assert (results.updates["bits"] == (8 * 2 + 2) * 32).all()
    batch = {
        key: torch.tensor([row[key] for row in rows]) for key in ("input_ids", "attention_mask")
    }
    expected, unmasked = results.model()(**batch).logits, results.model()(batch["input_ids"]).logits
    assert torch.equal(torch.from_numpy(results.predict(rows, scores=True)), expected)
    assert not torch.equal(unmasked, expected)
    assert (results.predict(batch) == results.predict(rows)).all()
    with pytest.raises(agefl.InputError, match="together with their attention_mask"):
        results.predict(batch["input_ids"])


class Jittered(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, number):
        return torch.randn(8), number % 3


@pytest.mark.parametrize(
    "objects",
    [
        {"learning_dataset": (Jittered(), Jittered())},
        {"learning_augment": lambda batch: batch + torch.randn_like(batch)},
    ],
)
def test_a_sample_is_drawn_afresh_for_each_use_and_one_seed_gives_one_model(objects):
    seen = []

    class Watched(nn.Linear):
        def forward(self, inputs):
            if self.training and len(inputs) == 16:
                seen.extend(inputs[:, 0].tolist())
            return super().forward(inputs)

    changes = BLOBS | {"rounds": 2, "learning.epochs": 3, "network.devices": 2}
    runs = [
        played(changes, workers=n, learning_model=lambda: Watched(8, 3), **objects) for n in (1, 2)
    ]
    assert len(seen) / 2 == 2 * 2 * 3 * 64 == pytest.approx(len(set(seen)), abs=1)
    assert runs[0].summary["model_sha256"] == runs[1].summary["model_sha256"]


def test_crop_flip_gives_every_shift_by_up_to_four_pixels_mirrored_or_not():
    image = torch.arange(1.0, 2 * 6 * 7 + 1).view(2, 6, 7)
    padded = nn.functional.pad(image, [4] * 4, value=-1)
    crops = [padded[:, top : top + 6, left : left + 7] for top in range(9) for left in range(9)]
    expected = {str(each.tolist()) for crop in crops for each in (crop, crop.flip(-1))}
    drawn = crop_and_flip(image.expand(3000, -1, -1, -1), np.random.default_rng(0), black=-1)
    assert {str(each) for each in drawn.tolist()} == expected
    with pytest.raises(agefl.InputError, match=r"learning\.augment crop-flip: it needs images"):
        task_of(dataset=saved(), augment="crop-flip")
    by_pixel = [[(torch.ones(1, 4, 4), torch.ones(4, 4).long())] * 3] * 2
    with pytest.raises(agefl.InputError, match="away from its pixels' labels"):
        task_of(parts={"dataset": by_pixel, "model": nn.Conv2d(1, 2, 1)}, augment="crop-flip")


@pytest.mark.slow
def test_resnet18_has_its_usual_size_and_trains_with_crop_flip(monkeypatch):
    def noting(images, *rest):
        augmented.append(len(images))
        return crop_and_flip(images, *rest)

    augmented = []
    monkeypatch.setattr("agefl_client.data.preparation.crop_and_flip", noting)
    with torch.device("meta"):
        model = ResNet18()
    assert sum(each.numel() for each in model.parameters()) == 11_173_962 and not [*model.buffers()]
    np.savez("d.npz", x_train=IMAGES, y_train=LABELS[:12], x_test=IMAGES[:3], y_test=LABELS[:3])
    changes = {"learning": {"dataset": "d.npz", "model": "resnet18", "augment": "crop-flip"}}
    changes |= {"network": {"devices": 1, "buffer_samples": 4, "deadline_s": 1e3, "max_age_s": 1e4}}
    updates = played(changes | {"rounds": 1, "learning.learning_rate": 0.001}).updates
    assert updates["fate"][0] == "on_time" and updates["norm"][0] > 0 and augmented[-1] == 4


def test_crop_flip_reaches_training_and_pads_with_the_value_of_a_black_pixel():
    def trainer(model, inputs, labels, config):
        seen.append(inputs)

    seen, white = [], np.full_like(IMAGES, 255)
    np.savez("d.npz", x_train=white, y_train=LABELS[:12], x_test=white, y_test=LABELS[:12])
    changes = {"learning": {"dataset": "d.npz", "model": "mlp", "augment": "crop-flip"}}
    played(BLOBS | changes | {"rounds": 1, "network.devices": 1}, learning_trainer=trainer)
    assert seen[0].unique().tolist() == [-1, 1]
