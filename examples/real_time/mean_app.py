"""An ordinary Flower app, with no simulator. A node with `delay-s` in its config really is slow."""

import time

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from agefl import AgeAwareCache

client = ClientApp()
server = ServerApp()


@client.train()
def train(message, context):
    time.sleep(context.node_config.get("delay-s", 0))
    (estimate,) = message.content["arrays"].to_numpy_ndarrays()
    own_mean = context.node_config["partition-id"]
    arrays = ArrayRecord([(estimate + own_mean) / 2])
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 100})})
    return Message(content, reply_to=message)


@server.main()
def main(grid, context):
    config = context.run_config
    strategy = FedAvg(min_available_nodes=config["nodes"], min_train_nodes=config["nodes"])
    # This line is all that the cache needs.
    strategy = AgeAwareCache(
        strategy, deadline_s=config["deadline-s"], max_age_s=config["max-age-s"]
    )
    strategy.start(grid, ArrayRecord([np.zeros(1)]), num_rounds=config["rounds"])
    strategy.fates.to_csv(config["fates"], index=False)
