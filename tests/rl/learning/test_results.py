import threading

import pytest

from volley.rl.learning.results import Results


def test_training_goes_on_while_results_are_read_which_are_counted_in_order():
    results, counted, has_come = Results(in_background=True), [], threading.Event()

    def read_back(number):
        assert has_come.wait(10)
        if number == 3:
            raise ArithmeticError
        return [{"number": number}]

    for number in range(4):
        results.add(lambda number=number: read_back(number), counted.append)
    assert not counted
    has_come.set()
    with pytest.raises(ArithmeticError):
        results.count(most_pending=0)
    assert [metrics["number"] for metrics in counted] == [0, 1, 2]
