"""A strategy: leave out the update with the largest norm whenever three or more are used."""

from flwr.serverapp.strategy import FedAvg

import agefl


class DropLargest(FedAvg):
    def aggregate_train(self, server_round, replies):
        # Each reply's metrics also hold device, age_s, staleness and train_loss.
        replies = sorted(replies, key=lambda reply: reply.content["metrics"]["norm"])
        if len(replies) > 2:
            agefl.discard(replies.pop())  # so that the tables do not count it as used
        return super().aggregate_train(server_round, replies)


if __name__ == "__main__":
    results = agefl.run(strategy=DropLargest(), overrides={"rounds": 10})
    print("accuracy", results.summary["accuracy"])
