import numpy as np
import pytest
import tensorflow as tf

from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor


def test_a_result_may_hold_python_numbers():
    traced = Traced(lambda x: {"constant": 1.5, "next": x + 1}, Monitor())
    assert traced(np.int32(2)) == {"constant": 1.5, "next": 3}


def test_a_sparse_result_is_refused_and_shifts_no_other():
    traced = Traced(lambda x: (tf.sparse.from_dense(x), x), Monitor())
    with pytest.raises(TypeError, match="SparseTensor"):
        traced(np.ones(2))
