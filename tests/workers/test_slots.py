import threading

from stackqual_workers.machine import Slots
from tests.support.project import wait_for


def test_a_slot_goes_to_whoever_has_waited_longest():
    slots, order, waiting = Slots(1), [], threading.Event()

    def other():
        with slots.acquire(lambda: waiting.set() or True):
            order.append("other")

    thread = threading.Thread(target=other)
    with slots.acquire(bool):
        thread.start()
        wait_for(waiting.is_set)
        with slots.acquire(lambda: False) as acquired:
            assert not acquired
    with slots.acquire(lambda: True) as acquired:
        order.append("again")
    thread.join()
    assert (acquired, order) == (True, ["other", "again"])
