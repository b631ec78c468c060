import time
from concurrent.futures import ThreadPoolExecutor

from support import gallery


class Garbage:
    """Lets another thread run when it is collected, as a socket or a connection does."""

    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0)


def load(_):
    Garbage()
    return gallery.problem().id


def test_threads_can_load_problems_at_once():
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(load, range(1500))) == {gallery.problem().id}
