"""The Chromium or Firefox on PATH, headless, with no way to reach any host."""

import shutil
from contextlib import contextmanager

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


NO_NETWORK = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}

MARKUP = "</script></pre><!--<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}


def program(engine):
    return shutil.which(engine) or shutil.which(f"{engine}-esr")


@contextmanager
def launched(engine):
    """Playwright drives an ordinary Firefox through WebDriver BiDi."""
    from playwright.sync_api import sync_playwright

    options = {
        "chromium": {"args": FLAGS},
        "firefox": {"channel": "moz-firefox", "firefox_user_prefs": NO_NETWORK},
    }[engine]
    with sync_playwright() as playwright:
        browser = getattr(playwright, engine).launch(executable_path=program(engine), **options)
        try:
            yield browser
        finally:
            browser.close()
