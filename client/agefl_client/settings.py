"""Settings of the learning task. docs/settings.md gives each one's meaning."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from agefl_sim.rounds.fleet import DEFAULT_WORKLOAD, Workload
from agefl_sim.rounds.settings import Epochs
from agefl_sim.settings import ANY_CASE, NonNegative, Positive, Settings, Whole

TORCHVISION_CLASSES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
DATASETS = ("mnist-sample", *TORCHVISION_CLASSES)
_ON_MNIST = {"cnn": DEFAULT_WORKLOAD, "mlp": Workload(train_cycles=596_400, model_bits=6_374_720)}
_ON_CIFAR = {
    "cnn": Workload(train_cycles=6_817_920, model_bits=2_110_784),
    "mlp": Workload(train_cycles=1_969_200, model_bits=21_017_920),
}
MODELS = (*_ON_MNIST, "resnet18")
PARTITIONS = ("iid", "dirichlet", "shards", "natural")
LOSSES = ("cross-entropy", "binary", "mse")
COMPRESSORS = ("none", "top-k", "quantize", "sign")
WORKLOADS = {
    (model, dataset): workload
    for dataset in DATASETS
    for model, workload in (_ON_CIFAR if dataset == "cifar10" else _ON_MNIST).items()
}
"""Of the small built-in models on built-in data, so that a timing-only run needs no torch."""
RUNS_PER_GPU = 4
"""A comparison puts no more runs than this on a GPU at once, and each keeps to its share."""

Choice = Annotated[
    str,
    BeforeValidator(
        lambda name: name.lower() if isinstance(name, str) and ":" not in name else name
    ),
]
"""A built-in name in any letter case, or `module:Name`."""


class Learning(Settings):
    """The data, the model, and how a device trains it."""

    dataset: str = "mnist-sample"
    data_dir: str | None = None
    input_column: str | None = None
    label_column: str | None = None
    partition: Choice = "iid"
    alpha: Annotated[float, Field(gt=0, le=1e9), Field(ge=1e-6)] = 0.5
    shards_per_device: Annotated[Whole, Field(ge=1, le=10**6)] = 2
    model: str = "cnn"
    loss: Choice = "cross-entropy"
    metrics: str | None = None
    augment: Choice | None = None
    trainer: str = "sgd"
    epochs: Epochs = 1
    batch_size: Annotated[Whole, Field(ge=1, le=10**9)] = 32
    learning_rate: Positive = 0.05
    learning_rate_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegative = 0.0
    drift_deg_per_s: Annotated[float, Field(ge=-360, le=360)] = 0.0
    drift: str | None = None
    device: Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:(\d|[1-9]\d))?)$")] = "cpu"
    backend: Annotated[Literal["auto", "threads", "batched"], ANY_CASE] = "auto"
    evaluate_every: Annotated[Whole, Field(ge=1, le=10**9)] = 5

    @property
    def uses_cuda(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def is_batched_locally(self) -> bool:
        """Whether the local engine stacks jobs. By default it does so on CUDA alone."""
        if self.backend == "auto":
            return self.uses_cuda and self.trainer == "sgd"
        return self.backend == "batched"


class Compression(Settings):
    """How a device compresses its change."""

    name: Choice = "none"
    ratio: Annotated[float, Field(gt=0, le=1)] = 0.01
    bits: Annotated[Whole, Field(ge=1, le=16)] = 8
    error_feedback: bool | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def keeps_errors(self) -> bool:
        """Whether there is error feedback. Quantizing has no bias, so by default it has none."""
        return self.name != "quantize" if self.error_feedback is None else self.error_feedback
