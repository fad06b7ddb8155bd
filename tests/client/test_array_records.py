import pickle

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from hypothesis import given
from hypothesis.extra import numpy as arrays

from agefl_client.array_records import as_record, unchecked
from agefl_client.protocol import change_norm

TYPES = arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.boolean_dtypes()


@given(arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0)))
def test_our_records_are_the_ones_that_flower_makes(values):
    ours, flowers = as_record({"x": values}), ArrayRecord({"x": Array(values)})
    assert pickle.loads(pickle.dumps(ours)) == flowers  # as Ray sends it
    assert ours == flowers and type(ours["x"]) is Array and ours.object_id == flowers.object_id
    np.testing.assert_array_equal(as_record({"x": values.T})["x"].numpy(), values.T, strict=True)


def test_an_unchecked_record_is_flowers_and_goes_on_checking():
    entries = {"loss": 0.5, "counts": [1, 2]}
    ours = unchecked(RecordDict, {"metrics": unchecked(MetricRecord, entries)})
    assert ours.object_id == RecordDict({"metrics": MetricRecord(entries)}).object_id
    with pytest.raises(TypeError):
        ours.metric_records["metrics"]["loss"] = "high"


def test_a_changes_norm_counts_every_value_once():
    start = {"scalar": np.array(1.0), "complex": np.zeros(1, complex), "table": np.ones((2, 2))}
    end = {"scalar": np.array(13.0), "complex": np.array([3j]), "table": np.full((2, 2), 3.0).T}
    assert change_norm(end, start) == 13  # √(144 + 9 + 4 × 4)
