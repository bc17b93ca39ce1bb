from volley.rl.tables.unroll_queue import Batcher
from volley.rl.tables.unrolls import Origin


def add(batcher, round_, slot, mark):
    batcher.add(Origin(0, round_, slot, 0, 0), mark)


def test_lockstep_orders_a_round_by_slot_and_drops_repeats():
    batcher = Batcher(2, is_lockstep=True)
    add(batcher, 1, 0, "early")
    add(batcher, 0, 1, "second")
    add(batcher, 0, 1, "repeat")
    assert batcher.missing == 1
    add(batcher, 0, 0, "first")
    assert batcher.take() == ["first", "second"]
    add(batcher, 0, 1, "late")
    assert batcher.missing == 1


def test_a_free_batch_keeps_the_order_of_arrival_whatever_the_round_and_slot():
    batcher = Batcher(3, is_lockstep=False)
    for _ in range(2):
        add(batcher, 5, 1, "first")
        add(batcher, 0, 1, "second")
        assert batcher.missing == 1
        add(batcher, 0, 0, "third")
        assert batcher.take() == ["first", "second", "third"]
