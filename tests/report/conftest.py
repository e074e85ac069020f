"""A report, open in a real Chromium and in a real Firefox."""

import pytest

from reflexion_graph.report import render_report
from tests.support.browser import DESK, launched, program


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request):
    pytest.importorskip("playwright")
    if not program(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    with launched(request.param) as browser:
        page, events = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith("file:") or events.append(sent.url))
        yield page, events


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report. It may log nothing, load nothing else, and never scroll sideways."""
    page, events = tab
    events.clear()

    def show(source, screen=DESK, **options):
        (file := tmp_path / "report.html").write_text(render_report(source, **options), "utf-8")
        page.set_viewport_size(screen)
        page.goto(file.as_uri())
        return page

    yield show
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth <= innerWidth]") == [
        None,
        True,
    ]
    assert events == []
