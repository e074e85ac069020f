import subprocess
import traceback
import urllib.error
import urllib.request

import httpx
import pytest
from langchain_core import exceptions as langchain
from langchain_openai import ChatOpenAI
from langgraph.errors import GraphInterrupt

from reflexion_graph.dual import call, run_sync
from reflexion_graph.errors import ContextOverflow, InputError, ModelOutage, Outage, SandboxOutage
from reflexion_graph.models.call import retrying
from reflexion_graph.models.errors import as_outage
from tests.support.openai_server import Fail, OpenAIServer

pytestmark = pytest.mark.usefixtures("no_backoff")


def failing(*errors):
    """A step that raises each error in turn, and then succeeds."""
    left = list(errors)

    async def step():
        if left:
            raise left.pop(0)
        return "done"

    return step


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [
        (ConnectionResetError("reset"), Outage, "could not be reached: reset"),
        (TimeoutError(), Outage, "timed out: TimeoutError"),
        (httpx.ReadTimeout("slow"), Outage, "timed out"),
        (urllib.error.URLError("no route"), Outage, "could not be reached"),
        (urllib.error.HTTPError("u", 503, "busy", {}, None), Outage, "HTTP 503"),
        (langchain.ModelRateLimitError("slow down"), ModelOutage, "rate-limited"),
        (langchain.ModelTimeoutError("slow"), ModelOutage, "timed out"),
        (langchain.ModelConnectionError("no route"), ModelOutage, "could not be reached"),
        (langchain.ModelAuthenticationError("who?"), ModelOutage, "refused the key"),
        (langchain.ModelPermissionDeniedError("no"), ModelOutage, "refused the key"),
        (langchain.ModelNotFoundError("what?"), ModelOutage, "was not found"),
        (langchain.ModelInvalidRequestError("odd"), ModelOutage, "refused the request"),
        (langchain.ModelAPIError("on fire"), ModelOutage, "broken reply"),
        (langchain.IncompleteStreamError(), ModelOutage, "broken reply"),
        (langchain.ContextOverflowError("big"), ContextOverflow, "context window"),
    ],
)
def test_faults_become_typed_outages(error, kind, words):
    outage = as_outage(error)
    assert type(outage) is kind
    assert words in str(outage)
    assert outage.__cause__ is error


@pytest.mark.parametrize(
    "error",
    [
        ValueError("connection timed out"),
        FileNotFoundError(),
        subprocess.TimeoutExpired("pytest", 1),
        InputError("bad"),
        GraphInterrupt(),
    ],
)
def test_other_errors_pass_untouched(error):
    assert as_outage(error) is None
    with pytest.raises(type(error)) as caught:
        run_sync(retrying(failing(error)))
    assert caught.value is error


def test_an_outage_is_not_retried_again():
    with pytest.raises(SandboxOutage):
        run_sync(retrying(failing(SandboxOutage("gone"))))


def test_passing_faults_are_retried_three_times(run):
    assert run(retrying(failing(*[ConnectionError()] * 3))) == "done"
    with pytest.raises(Outage, match="4 tries"):
        run(retrying(failing(*[ConnectionError()] * 4)))


@pytest.mark.parametrize(("own_retries", "requests"), [(0, 4), (2, 3)])
def test_a_function_whose_client_has_retried_is_not_run_again(own_retries, requests):
    with OpenAIServer(lambda text: Fail(500, headers={"Retry-After-Ms": 1})) as server:
        model = ChatOpenAI(model="m", base_url=server.url, api_key="k", max_retries=own_retries)
        with pytest.raises(ModelOutage):
            run_sync(retrying(lambda: call(model.invoke, "hi")))
    assert len(server.requests) == requests


def test_the_key_of_a_users_own_client_is_hidden():
    key = "made-up-" + "27182"
    with OpenAIServer([Fail(401, f"Bad key {key}")]) as server:
        model = ChatOpenAI(model="m", base_url=server.url, api_key=key)
        with pytest.raises(ModelOutage, match=r"Bad key \[hidden\]") as caught:
            run_sync(retrying(lambda: call(model.invoke, "hi")))
    assert key not in "".join(traceback.format_exception(caught.value))


def test_a_model_error_of_a_new_kind_is_retried_if_it_says_so(run):
    class Hiccup(langchain.ModelError):
        is_retryable = True

    assert run(retrying(failing(Hiccup()))) == "done"


def test_a_bug_after_a_fault_is_still_a_bug(run):
    with pytest.raises(ZeroDivisionError):
        run(retrying(failing(ConnectionError(), ZeroDivisionError())))
