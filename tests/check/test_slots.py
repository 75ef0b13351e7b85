import threading

from stackqual_workers.slots import Slots
from tests.support.project import wait_for


def test_a_slot_goes_to_whoever_has_waited_longest():
    slots, order, waiting = Slots(1), [], threading.Event()

    def other():
        with slots.taken(lambda: waiting.set() or True):
            order.append("other")

    thread = threading.Thread(target=other)
    with slots.taken(bool):
        thread.start()
        wait_for(waiting.is_set)
        with slots.taken(lambda: False) as taken:
            assert not taken
    with slots.taken(lambda: True) as taken:
        order.append("again")
    thread.join()
    assert (taken, order) == (True, ["other", "again"])
