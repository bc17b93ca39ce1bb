import json

import numpy as np
import pytest
import tree
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from tests.support.strategies import nests
from volley.envs import specs
from volley.envs.specs import ArraySpec, SpecMismatchError


@st.composite
def bounded_specs(draw):
    shape = draw(st_numpy.array_shapes(min_dims=0, max_side=3))
    names = st.sampled_from(["uint8", "int32", "uint64", "float32", "float64", "bool"])
    dtype = np.dtype(draw(names))
    elements = st_numpy.from_dtype(dtype, allow_nan=False)
    bound = st.none() | elements | st_numpy.arrays(dtype, shape, elements=elements)
    return ArraySpec(shape, dtype, draw(bound), draw(bound))


@given(nests(bounded_specs()))
def test_json_round_trips(nest):
    back = specs.from_json(json.loads(json.dumps(specs.to_json(nest), allow_nan=False)))
    tree.assert_same_structure(back, nest)
    for a, b in zip(tree.flatten(back), tree.flatten(nest), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_array_equal(a.minimum, b.minimum, strict=True)
        np.testing.assert_array_equal(a.maximum, b.maximum, strict=True)


@given(nests(bounded_specs()))
def test_every_leaf_has_its_own_path_and_zeros_fit(nest):
    assert len(specs.by_path(nest)) == len(tree.flatten(nest))
    specs.check(nest, specs.zeros(nest), "zeros")


def test_bounds_count_in_equality():
    assert ArraySpec((2,), "float32", 0, [1, 1]) == ArraySpec([2], np.float32, [0, 0], 1)
    assert ArraySpec((2,), "float32", 0, 1) != ArraySpec((2,), "float32", 0, 2)


@pytest.mark.parametrize(
    ("value", "faults"),
    [
        ({"x": np.zeros(3, "int32")}, ["o/x: expected int32[2], got int32[3]"]),
        ({"x": np.zeros(2, "int64")}, ["o/x: expected int32[2], got int64[2]"]),
        ({"x": 3}, ["o/x: expected int32[2], got a Python int"]),
        ({}, ["o/x: expected int32[2], got no such field"]),
        (
            {"y": np.zeros(2, "int32")},
            [
                "o/x: expected int32[2], got no such field",
                "o/y: expected no such field, got int32[2]",
            ],
        ),
    ],
)
def test_a_mismatch_gives_path_expected_and_actual(value, faults):
    with pytest.raises(SpecMismatchError) as error:
        specs.check({"o": {"x": ArraySpec((2,), "int32")}}, {"o": value}, "bad")
    assert [line.strip() for line in str(error.value).splitlines()] == ["bad:", *faults]
