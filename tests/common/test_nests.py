import collections

import tree
from hypothesis import given
from hypothesis import strategies as st

from volley.common import nests

Pair = collections.namedtuple("Pair", ["second", "first"])


def containers(parts):
    dicts = st.dictionaries(st.text("abc", max_size=2), parts, max_size=3)
    lists = st.lists(parts, max_size=3)
    ordered = dicts.map(collections.OrderedDict)
    return dicts | ordered | lists | lists.map(tuple) | st.builds(Pair, parts, parts)


@given(st.recursive(st.integers() | st.none(), containers, max_leaves=12))
def test_it_builds_what_dm_tree_does_with_the_same_types_and_order(nest):
    leaves = list(range(len(tree.flatten(nest))))
    assert repr(nests.unflatten_as(nest, leaves)) == repr(tree.unflatten_as(nest, leaves))
    assert repr(nests.map_structure(str, nest)) == repr(tree.map_structure(str, nest))
