import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from reflexion_graph._util.records import Record


def test_threads_that_first_use_a_record_together_build_it_once():
    """A second build deletes the first one's validator, and other threads then get the parent's."""
    both_building, builds = threading.Barrier(2), []

    class Seeded(Record):
        seed: int

        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            builds.append(cls)
            with suppress(threading.BrokenBarrierError):
                both_building.wait(0.2)
            return handler(source)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda seed: Seeded(seed=seed).seed, [1, 2])) == [1, 2]
    assert len(builds) == 1
