import pandas as pd
import pytest

from agefl.scenario.experiment import load
from agefl.scenario.values import dotted
from tests.support import CASES, SMALL, played

FEDERATED = sorted(path.parent.name for path in CASES.glob("*/updates.csv"))


def assert_tables_match(results, case):
    for path in (CASES / case).glob("*.csv"):
        expected = pd.read_csv(path)
        actual = pd.read_csv(results.folder / path.name)[expected.columns]
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("timing_only", [True, False])
@pytest.mark.parametrize("case", FEDERATED)
def test_a_federated_case_gives_its_tables(case, timing_only):
    path, changes = CASES / case / "scenario.toml", {"timing_only": timing_only}
    if not timing_only and case != "by-hand":  # One case trains the default model itself.
        own = dotted(load(path).values)
        changes |= {key: value for key, value in SMALL.items() if key not in (*own, "rounds")}
    assert_tables_match(played(changes, path), case)


def test_the_iiot_case_gives_its_table():
    assert_tables_match(played({}, CASES / "iiot" / "scenario.toml"), "iiot")
