import asyncio
import time

import pytest

from reflexion_graph.dual import retry, run_sync


@pytest.fixture(params=["run_sync", "event loop"])
def retried(request):
    """Retries a step that raises each of `errors` in turn and then returns the number of tries."""

    def retried(errors, **options):
        script = iter(errors)

        async def step():
            if error := next(script, None):
                raise error
            return len(errors) + 1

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


def test_a_lasting_error_is_not_retried(retried, no_backoff):
    errors = [OSError(), OSError(), OSError("lasting")]
    with pytest.raises(OSError, match="lasting"):
        retried(errors, on=OSError, pauses=(10, 20, 30), unless=lambda error: bool(error.args))
    assert no_backoff == [10, 20]


def test_the_pauses_are_really_waited(retried):
    start = time.monotonic()
    assert retried([OSError()], on=OSError, pauses=[0.02]) == 2
    assert time.monotonic() - start >= 0.015
