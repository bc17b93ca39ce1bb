import numpy as np
import pytest
import tensorflow as tf

from volley.rl.core.frame_stacks import restack, select

LEAD = 2


def stacks_of(screens, is_first):
    stack, rows = np.zeros((screens.shape[1], LEAD + 1, 2), screens.dtype), []
    for screen, starts in zip(screens, is_first, strict=True):
        stack = np.concatenate([stack[:, 1:] * ~starts[:, None, None], screen[:, None]], axis=1)
        rows.append(stack)
    return np.array(rows[LEAD:])


@pytest.mark.parametrize("time_axis", [0, 1])
def test_a_graph_builds_only_the_stacks_that_are_selected(time_axis):
    generator = np.random.default_rng(0)
    screens = generator.integers(1, 256, (9, 5, 2), np.uint8)
    is_first = generator.random((9, 5)) < 0.3

    @tf.function(autograph=False)
    def newest_of_row_3(screens):
        stacks = restack(screens, tf.constant(is_first), LEAD, time_axis)
        row = select(stacks, lambda rows: rows[3])
        assert not stacks.consumers()
        return row, select(row, lambda stacks: stacks[:, -1]), select(stacks + 1, lambda x: x[3])

    row, newest, changed = newest_of_row_3(screens.swapaxes(0, time_axis))
    expected = stacks_of(screens, is_first)[3]
    assert not expected.all()
    np.testing.assert_array_equal(row, expected)
    np.testing.assert_array_equal(newest, expected[:, -1])
    np.testing.assert_array_equal(changed, expected + 1)
