"""A strategy to edit. agefl runs it inside its cache, so it only sees the updates that are used."""

from flwr.serverapp.strategy import FedAvg


class FreshFirst(FedAvg):
    """FedAvg, in which an update's weight halves with every `half_life_s` of its data's age."""

    def __init__(self, half_life_s=10.0):
        # The arguments come from `options` under [strategy] in the scenario.
        super().__init__()
        self.half_life_s = half_life_s

    def aggregate_train(self, server_round, replies):
        # Replies come in device order, and a late one has already been rebased on today's model.
        replies = list(replies)
        for reply in replies:
            # Besides age_s there are device, staleness (in rounds), train_loss and norm.
            metrics = reply.content["metrics"]
            metrics["num-examples"] *= 0.5 ** (metrics["age_s"] / self.half_life_s)
        return super().aggregate_train(server_round, replies)
