"""Federated averaging in pfl, as its PyTorch tutorial sets it up."""

import itertools
from functools import partial

import torch
import work
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch.nn import functional

network = work.model()


def loss(images, labels):
    return functional.cross_entropy(network.train()(images), labels)


network.loss = loss
# pfl would also test on each user's own data. No other side does, so here that costs nothing.
network.metrics = lambda images, labels: {"samples": Weighted(len(labels), 1)}


class CentralTest(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        work.test_if_due(network, central_iteration + 1)
        return False, Metrics()


users = FederatedDataset(
    lambda device: Dataset(work.job(device)), itertools.cycle(range(work.DEVICES)).__next__
)
FederatedAveraging().run(
    algorithm_params=NNAlgorithmParams(
        central_num_iterations=work.ROUNDS,
        evaluation_frequency=work.ROUNDS,
        train_cohort_size=work.DEVICES,
        val_cohort_size=0,
    ),
    backend=SimulatedBackend(training_data=users, val_data=None),
    model=PyTorchModel(
        network,
        local_optimizer_create=partial(torch.optim.SGD, momentum=work.MOMENTUM),
        central_optimizer=torch.optim.SGD(network.parameters(), lr=1.0),
    ),
    model_train_params=NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=work.LEARNING_RATE, local_batch_size=work.BATCH
    ),
    model_eval_params=NNEvalHyperParams(local_batch_size=None),
    callbacks=[CentralTest()],
    send_metrics_to_platform=False,
)
