from concurrent.futures import ThreadPoolExecutor

from flwr.app import ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from agefl_server.backends.roster import Roster
from agefl_server.backends.threads import LocalGrid
from agefl_server.settings import NodeSettings


def test_a_node_whose_first_answer_is_an_error_is_asked_again():
    app, queries = ClientApp(), []

    @app.query()
    def introduce(message, context):
        queries.append(message)
        content = RecordDict({"node": MetricRecord({"partition-id": 0, "num-examples": 9})})
        return Message(content if len(queries) > 1 else Error(2, "no data yet"), reply_to=message)

    with ThreadPoolExecutor(1) as pool:
        roster = Roster(LocalGrid(app, 1, pool), 1, ConfigRecord(), NodeSettings())
        assert [roster.refresh() for _ in range(3)] == [["no data yet"], [], []]
    assert len(queries) == 2 and roster.samples.tolist() == [9]
