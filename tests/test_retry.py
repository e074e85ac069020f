import asyncio
import time

import pytest

from reflexion_graph.dual import retry, retry_sync, run_sync


@pytest.fixture(params=["blocking", "run_sync", "event loop"])
def retried(request):
    """Retries a step that raises each of `errors` in turn and then returns the number of tries."""

    def retried(errors, **options):
        script = iter(errors)

        def function():
            if error := next(script, None):
                raise error
            return len(errors) + 1

        async def step():
            return function()

        if request.param == "blocking":
            return retry_sync(function, **options)
        drive = run_sync if request.param == "run_sync" else asyncio.run
        return drive(retry(step, **options))

    return retried


@pytest.mark.parametrize("failures", [0, 1, 2])
def test_a_step_is_tried_until_it_works(retried, no_backoff, failures):
    assert retried([OSError()] * failures, on=OSError, pauses=(0, 4)) == failures + 1
    assert no_backoff == [0, 4][:failures]


def test_the_last_error_is_raised_without_the_earlier_ones(retried, no_backoff):
    with pytest.raises(OSError, match="third") as caught:
        retried([OSError("first"), OSError("second"), OSError("third")], on=OSError, pauses=(1, 4))
    assert caught.value.__context__ is None
    assert no_backoff == [1, 4]


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_other_errors_are_not_retried(retried, no_backoff, before, error):
    with pytest.raises(error):
        retried([*[OSError()] * before, error()], on=OSError, pauses=(1, 4))
    assert len(no_backoff) == before


def test_a_function_chooses_each_pause_or_gives_up(retried, no_backoff):
    def pauses(error, tries):
        return None if "lasting" in str(error) else 10 * tries

    with pytest.raises(OSError, match="lasting"):
        retried([OSError(), OSError(), OSError("lasting")], on=OSError, pauses=pauses)
    assert no_backoff == [10, 20]


def test_the_pauses_are_really_waited(retried):
    start = time.monotonic()
    assert retried([OSError()], on=OSError, pauses=[0.02]) == 2
    assert time.monotonic() - start >= 0.015
