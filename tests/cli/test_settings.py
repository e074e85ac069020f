"""A project's settings file, and the consent that it needs to widen the sandbox."""

import io

import pytest

from reflexion_graph import InputError
from reflexion_graph.cli.settings import Settings
from tests.support.folders import fill


@pytest.fixture
def read(tmp_path):
    def read(text, trust=False, **options):
        return Settings.of(fill(tmp_path, {"reflexion.toml": text}), options, trust=trust)

    return read


def test_the_command_line_replaces_a_setting_and_leaves_the_others(read):
    text = 'run = "a"\nrun-timeout = 9\nprotect = ["x"]\nenv = {MODE = "test"}'
    found = read(text, run=("b", "c"), protect=(), run_timeout=None)
    assert found == Settings(run=["b", "c"], run_timeout=9, protect=["x"], env=["MODE=test"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('run = "a"\nport = 1', "reflexion.toml: Unknown setting 'port'. Did you mean 'ports'"),
        ('run = "a"\nports = ["db"]', "reflexion.toml: .*ports"),
        ("run = ", "Cannot read .*reflexion.toml"),
        ("", "--run"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    "line",
    [
        'readable = ["~/.ssh"]',
        'writable = [".."]',
        'env = ["OPENAI_API_KEY"]',
        'env = {PYTHONPATH = "/home/me/.ssh"}',
        "ports = [5432]",
        'setup = "make"',
    ],
)
def test_a_setting_that_widens_the_sandbox_needs_consent_once(read, line):
    with pytest.raises(InputError, match="--trust-settings"):
        read(f'run = "a"\n{line}')
    assert read(f'run = "a"\n{line}', trust=True).run == ["a"]
    assert read(f'run = "b"\n{line}').run == ["b"]


def test_consent_is_asked_at_a_terminal_and_ends_when_the_settings_change(
    read, monkeypatch, tmp_path
):
    monkeypatch.setattr("reflexion_graph.cli.terminal.can_ask", lambda: True)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nn\n"))
    assert read('run = "a"\nreadable = "data"').readable == [tmp_path / "data"]
    with pytest.raises(InputError, match=r'readable = \["~"\]'):
        read('run = "a"\nreadable = "~"')


def test_an_option_needs_no_consent(read):
    assert read('run = "a"\nports = [22]', ports=[5432]).ports == [5432]
