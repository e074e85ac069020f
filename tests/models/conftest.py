import asyncio
import os

import pytest

from reflexion_graph.dual import run_sync


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Runs a step without an event loop, and with one."""
    return run_sync if request.param == "sync" else asyncio.run


@pytest.fixture
def made_up_keys(monkeypatch):
    """Keys for every provider, so that no client looks for real ones anywhere."""
    for provider in ("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GOOGLE", "OPENROUTER", "DEEPSEEK"):
        monkeypatch.setenv(f"{provider}_API_KEY", "made-up-key")
    settings = {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up-key",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "GOOGLE_GENAI_USE_VERTEXAI": "false",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
