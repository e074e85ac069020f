# ruff: noqa: E402
"""Downloads and conversions, against a hub on loopback."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

hf = pytest.importorskip("huggingface_hub", reason="the 'local' extra is not installed")
pytest.importorskip("gguf", reason="the 'local' extra is not installed")

from reflexion_graph.errors import InputError, ModelOutage
from reflexion_graph.models.local import convert
from reflexion_graph.models.local.cache import gguf_for
from reflexion_graph.models.local.source import DEFAULT, Repo
from tests.support.model_hub import COMMIT, Hub

DATA = b"GGUF" + bytes(range(256)) * 8000
HALF = len(DATA) // 2
REPO = Repo("test/model")


@pytest.fixture
def hub(monkeypatch, tmp_path, no_backoff):
    hub = Hub()
    hub.repos[REPO.name] = {"m.gguf": DATA}
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    for name, value in {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_OFFLINE": False,
        "DOWNLOAD_CHUNK_SIZE": HALF // 2,
    }.items():
        monkeypatch.setattr(hf.constants, name, value)
    yield hub
    hub.close()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_default_is_the_published_gguf_and_then_works_offline(hub, capsys):
    files = {"SmolLM3-f16.gguf": b"GGUF", "SmolLM3-Q4_K_M.gguf": DATA}
    hub.repos["ggml-org/SmolLM3-3B-GGUF"] = files
    assert gguf_for(Repo(DEFAULT)).read_bytes() == DATA
    out, err = capsys.readouterr()
    assert err.startswith("Downloading 2.0 MB of ggml-org/SmolLM3-3B-GGUF\n")
    assert "\r" not in err and not out
    hub.down = True
    assert gguf_for(Repo(DEFAULT)).read_bytes() == DATA
    assert capsys.readouterr().err == ""


def test_the_default_is_converted_where_its_gguf_is_refused(hub, tiny, cache):
    hub.repos[DEFAULT] = contents(tiny)
    path = gguf_for(Repo(DEFAULT))
    assert [p for p in cache.rglob("*") if p.is_file() and p.name != "lock"] == [path]
    assert path.read_bytes() == gguf_for(tiny).read_bytes()


@pytest.mark.parametrize("down", [False, True])
def test_weights_in_the_hubs_own_cache_are_not_downloaded_again(hub, tiny, tmp_path, down):
    hub.repos[REPO.name], hub.down = contents(tiny), down
    cached = tmp_path / "hub" / "models--test--model"
    for folder in ("refs", "snapshots"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs" / "main").write_text(COMMIT)
    tiny.rename(cached / "snapshots" / COMMIT)
    assert gguf_for(REPO).read_bytes().startswith(b"GGUF")
    assert hub.transfers == []


def test_an_unsupported_family_is_refused_before_its_weights_are_fetched(hub, tiny):
    hub.repos[REPO.name] = contents(tiny) | {"config.json": b'{"model_type": "gpt2"}'}
    with pytest.raises(InputError, match="family 'gpt2'"):
        gguf_for(REPO)
    assert "model.safetensors" not in dict(hub.transfers)


@pytest.mark.parametrize(
    ("choice", "parts"),
    [
        (None, ["m-Q4_K_M.gguf"]),
        ("f16", ["m.F16.gguf"]),
        ("m-BF16.gguf", ["m-BF16.gguf"]),
        ("Q8_0", ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]),
    ],
)
def test_a_gguf_is_chosen_by_name_or_quantisation(hub, choice, parts):
    names = ["m-Q4_K_M.gguf", "m-BF16.gguf", "m.F16.gguf", "mmproj-F16.gguf"]
    names += [f"big/m-Q8_0-0000{i}-of-00002.gguf" for i in (1, 2)]
    hub.repos[REPO.name] = dict.fromkeys(names, b"GGUF")
    path = gguf_for(Repo(REPO.name, choice))
    assert (path.name, sorted(os.listdir(path.parent))) == (parts[0], parts)


def test_a_wrong_name_is_bad_input_and_a_hub_that_is_down_an_outage(hub):
    with pytest.raises(InputError, match=r"test/other .*HTTP 403"):
        gguf_for(Repo("test/other"))
    with pytest.raises(InputError, match=r"matches Q2_K\. Name one of: m\.gguf"):
        gguf_for(Repo(REPO.name, "Q2_K"))
    hub.down = True
    with pytest.raises(ModelOutage, match=r"Cannot download test/model.*503"):
        gguf_for(REPO)


@pytest.mark.slow
@pytest.mark.parametrize("then", [None, "whole"])
def test_a_dropped_connection_is_resumed(hub, then):
    hub.faults["m.gguf"] = ["cut", then]
    assert gguf_for(REPO).read_bytes() == DATA
    assert hub.transfers == [("m.gguf", 0), ("m.gguf", HALF)]


def test_a_rate_limit_is_an_outage_and_the_next_try_works(hub):
    hub.rate_limits = [55]
    with pytest.raises(ModelOutage, match="429"):
        gguf_for(REPO)
    assert gguf_for(REPO).read_bytes() == DATA


def test_a_damaged_small_file_is_refused_too(hub, tiny):
    hub.repos[REPO.name], hub.faults["config.json"] = contents(tiny), ["flip"]
    with pytest.raises(ModelOutage, match=r"config\.json .* arrived damaged"):
        gguf_for(REPO)


def test_after_a_failed_download_only_the_unfinished_files_are_fetched(hub):
    first, second = (f"m-0000{n}-of-00002.gguf" for n in (1, 2))
    hub.repos[REPO.name] = {first: DATA, second: DATA[::-1]}
    hub.faults[second] = [500]
    with pytest.raises(ModelOutage, match=r"500.*kept for the next try"):
        gguf_for(REPO)
    hub.transfers.clear()
    assert contents(gguf_for(REPO).parent) == hub.repos[REPO.name]
    assert hub.transfers == [(second, 0)]


@pytest.mark.parametrize("status", [401, 403])
def test_a_model_that_is_listed_but_gated_asks_for_a_token(hub, status):
    hub.head_status = status
    with pytest.raises(InputError, match=f"HTTP {status}.*HF_TOKEN"):
        gguf_for(REPO)


def test_offline_mode_with_nothing_cached_is_an_outage(hub, monkeypatch):
    monkeypatch.setattr(hf.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelOutage, match=r"Cannot download test/model.*offline mode"):
        gguf_for(REPO)


def test_a_damaged_download_is_not_kept(hub):
    hub.faults["m.gguf"] = ["flip"]
    with pytest.raises(ModelOutage, match="arrived damaged"):
        gguf_for(REPO)
    assert gguf_for(REPO).read_bytes() == DATA


@pytest.mark.slow
def test_a_second_process_waits_and_takes_over_a_killed_download(hub, cache, capsys):
    hub.faults["m.gguf"] = ["stall"]
    code = "from reflexion_graph.models.local.cache import *; gguf_for(Repo('test/model'))"
    with subprocess.Popen([sys.executable, "-c", code]) as first, ThreadPoolExecutor(1) as pool:
        try:
            wait_until(lambda: hub.transfers)
            second = pool.submit(gguf_for, REPO)
            wait_until(lambda: "Waiting" in capsys.readouterr().err)
        finally:
            first.kill()
        assert second.result().read_bytes() == DATA
    assert len(hub.transfers) == 2
    assert sorted(path.name for path in cache.rglob("*") if path.is_file()) == ["lock", "m.gguf"]


def test_an_interrupted_conversion_is_redone_without_a_download(hub, tiny, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    hub.repos[REPO.name] = contents(tiny)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(convert, "_quantised", interrupt)
        gguf_for(REPO)
    hub.transfers.clear()
    assert gguf_for(REPO).read_bytes() == gguf_for(tiny).read_bytes()
    assert hub.transfers == []


def test_a_folder_is_converted_again_only_when_its_model_changes(tiny, cache):
    first = gguf_for(tiny)
    (tiny / "README.md").write_text("notes")
    assert gguf_for(tiny) == first
    (tiny / "chat_template.jinja").write_text("a new template")
    second = gguf_for(tiny)
    assert b"a new template" in second.read_bytes()
    assert list(cache.rglob("*.gguf")) == [second]


def test_the_first_layout_of_the_cache_is_still_found(hub, cache):
    kept = cache / "models-v1/HuggingFaceTB-SmolLM3-3B-488d58dac229/ready-hub/model.gguf"
    kept.parent.mkdir(parents=True)
    kept.write_bytes(DATA)
    assert gguf_for(Repo(DEFAULT)) == kept


def test_a_cache_that_cannot_be_written_is_named(tiny, cache):
    cache.write_text("a file")
    with pytest.raises(ModelOutage, match="REFLEXION_CACHE"):
        gguf_for(tiny)
