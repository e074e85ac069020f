"""Finds what ordinary toolchains must read, and leaves out the credentials that lie beside it."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping

from .folders import inside, link_all, unlink_along, write_texts

_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM = """
/bin /sbin /lib /lib32 /lib64 /nix/store /snap /usr/games /usr/*-linux-* /var/lib/gems
/sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage
/var/cache/fontconfig
"""
# The rest of /etc stays hidden, since root could read password hashes and private keys there.
_ETC = """
alternatives ld.so.* ld-musl-* passwd group hosts host.conf hostname nsswitch.conf gai.conf services
protocols localtime timezone locale.alias mime.types magic os-release debian_version shells terminfo
fonts ssl/certs ssl/cert.pem ssl/openssl.cnf pki/ca-trust pki/java pki/tls/certs pki/tls/openssl.cnf
crypto-policies java* maven/m2.conf maven/logging m2.conf python3* perl php R ghc* mono texmf
"""
_SETTINGS = ("/etc/gitconfig", "/etc/maven/settings.xml", "/etc/maven/toolchains.xml")
"""Tools fail if these files exist but cannot be read. So each is readable, if it has no secret."""
_IN_HOME = """
.pyenv .rustup .cargo/bin .nvm/versions .nvm/alias .nvm/nvm.sh .volta/tools .bun/bin .deno/bin
.rbenv .rvm/rubies .rvm/gems .gem/ruby .asdf .tool-versions .sdkman/candidates .jdks .ghcup .elan
.opam .juliaup .local/lib .local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs
.local/pipx/venvs .local/share/mise/installs .local/share/gem/ruby .local/share/virtualenvs
.cache/node/corepack .cache/ms-playwright
"""
# These hold downloaded packages. Their tools write locks and indexes there, even offline.
_STORES = """
.cargo/registry .cargo/git .m2/repository .m2/wrapper go/pkg/mod .gradle/caches .gradle/wrapper
.npm/_cacache .nuget/packages .ivy2/cache .cache/coursier .cache/pypoetry/virtualenvs .cache/uv
.cache/pre-commit
"""
_HOME_VARIABLES = {
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
    "NVM_DIR": ".nvm",
    "ASDF_DATA_DIR": ".asdf",
    "GOMODCACHE": "go/pkg/mod",
    "GOPATH": "go",
    "GRADLE_USER_HOME": ".gradle",
    "UV_CACHE_DIR": ".cache/uv",
    "PRE_COMMIT_HOME": ".cache/pre-commit",
    "XDG_CACHE_HOME": ".cache",
}
"""Variables that move a folder out of the home folder. A command finds it in its usual place."""
_PREFIX_VARIABLES = "VIRTUAL_ENV CONDA_PREFIX JAVA_HOME GOROOT MAVEN_HOME M2_HOME DOTNET_ROOT"
_LIST_VARIABLES = """
PYTHONPATH NODE_PATH CLASSPATH LD_LIBRARY_PATH LIBRARY_PATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH
PKG_CONFIG_PATH GEM_HOME GEM_PATH PERL5LIB
"""
_PLAIN_VARIABLES = """
PATH HOME USER LOGNAME LANG LANGUAGE LC_ALL LC_CTYPE LC_COLLATE LC_NUMERIC LC_TIME TZ CC CXX CFLAGS
CXXFLAGS CPPFLAGS LDFLAGS RUSTFLAGS GOFLAGS CGO_ENABLED RUSTUP_TOOLCHAIN PYENV_VERSION RBENV_VERSION
SYSTEMROOT COMSPEC PATHEXT
"""
_OFFLINE_VARIABLES = {
    "CARGO_NET_OFFLINE": "true",
    "GOPROXY": "off",
    "UV_OFFLINE": "1",
    "npm_config_offline": "true",
}
_CONFINED_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",  # the folder is a mount of its own
    "UV_LINK_MODE": "copy",
    "npm_config_update_notifier": "false",
    # Without this, Maven refuses packages from a mirror that only the user's settings name.
    "MAVEN_OPTS": "-Daether.enhancedLocalRepository.trackingFilename=_untracked",
}
_OFFLINE_FILES = {".m2/settings.xml": "<settings><offline>true</offline></settings>\n"}
_GIT_CONFIG = "[user]\nname = Sandbox\nemail = sandbox@localhost\n[safe]\ndirectory = *\n"
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/jvm.cfg", "bin/m2.conf")
_IN_PARENTS = ("node_modules", ".python-version", ".tool-versions", "rust-toolchain.toml")


def passed_on(host: Mapping[str, str]) -> dict[str, str]:
    """The host's variables that say where tools are, or how they build."""
    names = f"{_PLAIN_VARIABLES} {_PREFIX_VARIABLES} {_LIST_VARIABLES}".split()
    return {name: host[name] for name in (*names, *_HOME_VARIABLES) if name in host}


def system_paths() -> list[str]:
    """The system's programs and libraries, and the settings that they need."""
    patterns = [
        *_SYSTEM.split(),
        *(f"{prefix}/{part}" for prefix in ("/usr", "/usr/local") for part in _PARTS),
        *(f"/etc/{name}" for name in _ETC.split()),
    ]
    return [path for pattern in patterns for path in glob.glob(pattern)]


class Toolchains:
    """The environment for a command in `folder`, and the paths outside it that its tools use."""

    def __init__(self, command: str, folder: str, host: dict[str, str], given: dict[str, str]):
        self._command, self._folder, self._host = command, folder, host
        self.home = os.path.realpath(host.get("HOME") or os.path.expanduser("~"))
        self.installed = self._in_home(_IN_HOME)
        """Real paths, by their usual names within the home folder."""
        self.stores = self._in_home(_STORES)
        self.env = {"LANG": "C.UTF-8", "TERM": "dumb", **host}
        path = host.get("PATH", os.defpath).split(os.pathsep)
        for name in (".venv", "venv"):
            project = os.path.join(folder, name)
            if "VIRTUAL_ENV" not in self.env and os.path.exists(f"{project}/pyvenv.cfg"):
                self.env["VIRTUAL_ENV"] = project
                path.insert(0, os.path.join(project, "Scripts" if os.name == "nt" else "bin"))
        self.env["PATH"] = os.pathsep.join([*path, os.path.dirname(sys.executable)])
        self._searched = {**self.env, **given}

    def set_up_home(
        self, private: str, cache: str, *, seen_as: str, online: bool = False
    ) -> dict[str, str]:
        """Fill a private home folder, and return the environment that goes with it."""
        usual = {**self.installed, **self.stores}
        for name in usual:
            # An earlier command could write here, so a link must not lead us out of the cache.
            if name.startswith(".cache/"):
                unlink_along(cache, name.partition("/")[2])
        moved = {name: path for name, path in usual.items() if path != f"{seen_as}/{name}"}
        cached = {name.partition("/")[2]: moved[name] for name in moved if inside(name, ".cache")}
        link_all(cache, cached)
        link_all(private, moved)
        files = {".gitconfig": _GIT_CONFIG, ".cargo/config.toml": self._cargo_sources()}
        write_texts(private, files)
        env = {name: value for name, value in self.env.items() if name not in _HOME_VARIABLES}
        if not online:
            write_texts(private, _OFFLINE_FILES)
            env.update(_OFFLINE_VARIABLES)
        return {**env, **_CONFINED_VARIABLES, "HOME": seen_as}

    def has(self, program: str) -> bool:
        folders = self._searched["PATH"].split(":")
        return any(os.path.exists(os.path.join(folder, program)) for folder in folders)

    def _cargo_sources(self) -> str:
        """The mirrors in Cargo's settings, without tokens. It needs them to find its downloads."""
        path, kept, in_mirror = self.locate(".cargo/config.toml"), "", False
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            for line in map(str.strip, file):
                if is_header := line.startswith("["):
                    in_mirror = line.startswith(("[source.", "[registries."))
                is_address = line.partition("=")[0].strip() in ("replace-with", "registry", "index")
                may_hold_password = "@" in line or "#" in line
                if in_mirror and (is_header or (is_address and not may_hold_password)):
                    kept += f"{line}\n"
        return kept

    def locate(self, name: str) -> str:
        """Where the host keeps what is usually at `name` within the home folder."""
        for variable, usual in _HOME_VARIABLES.items():
            if self._host.get(variable) and inside(name, usual):
                return self._host[variable].split(os.pathsep)[0] + name[len(usual) :]
        return os.path.join(self.home, name)

    def _in_home(self, names: str) -> dict[str, str]:
        paths = {name: os.path.abspath(self.locate(name)) for name in names.split()}
        return {name: path for name, path in paths.items() if os.path.exists(path)}

    def readable(self) -> list[str]:
        system, env = system_paths(), self._searched
        programs = list(self._named_programs(self._command))
        folders = [
            *env["PATH"].split(":"),
            *(f"{env[name]}/bin" for name in _PREFIX_VARIABLES.split() if env.get(name)),
        ]
        found = [path for name in _LIST_VARIABLES.split() for path in env.get(name, "").split(":")]
        # A link in the folder may have been made by the code under test. It must not open up
        # what it points to, unless that is part of an installation.
        found = [path for path in (*found, *folders, *programs) if os.path.isabs(path)]
        found = [path for path in found if not inside(os.path.normpath(path), self._folder)]
        bins = [*folders, *map(os.path.dirname, programs), f"{self._folder}/.venv/bin"]
        found += self._installations(bins)
        parent = self._folder
        while parent != (parent := os.path.dirname(parent)):
            found += [os.path.join(parent, name) for name in _IN_PARENTS]
        found += shared_git_folders(self._folder)
        found = [path for path in dict.fromkeys(found) if is_narrow(path, self.home)]
        return [*system, *filter(has_no_secret, _SETTINGS), *self.installed.values(), *found]

    def _named_programs(self, command: str) -> Iterator[str]:
        """The programs that the command gives by path: first in a step, or in a `bin` folder."""
        words, first = shlex.shlex(command, posix=True, punctuation_chars=True), True
        words.whitespace_split = True
        with contextlib.suppress(ValueError):  # an unclosed quote, which the shell will report
            for word in words:
                if word == "-c":  # as in `sh -c`
                    yield from self._named_programs(next(words, ""))
                named = self.home + word[1:] if word.startswith("~/") else word
                path = os.path.normpath(os.path.join(self._folder, named))
                wanted = "/" in word and (first or os.path.dirname(path).endswith("/bin"))
                if wanted and os.path.isfile(path) and os.access(path, os.X_OK):
                    yield path
                first = word in (";", "&&", "||", "|", "&", "(") or (first and "=" in word)

    def _installations(self, bins: list[str]) -> Iterator[str]:
        """The parts of each installation that these `bin` folders belong to, or link to."""
        seen = {"/usr/bin", "/usr/sbin", "/bin", "/sbin"}
        while bins:
            given = bins.pop()
            folder = os.path.realpath(given)
            if not os.path.isabs(given) or os.path.basename(folder) != "bin":
                continue
            if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
                continue
            yield given
            if folder in seen:
                continue
            seen.add(folder)
            prefix, names = os.path.dirname(folder), list(_PARTS)
            if any(os.path.exists(f"{prefix}/{mark}") for mark in _INSTALLATION_MARKS):
                names = [name for name in os.listdir(prefix) if name[0] != "." and name != "etc"]
            if prefix != self.home and not inside(prefix, self._folder):
                yield from (os.path.join(prefix, name) for name in names)
            with os.scandir(folder) as entries:
                links = [entry.path for entry in entries if entry.is_symlink()]
            targets = {os.path.join(folder, os.path.dirname(os.readlink(link))) for link in links}
            bins += [t for t in map(os.path.normpath, targets) if t != folder]


def is_narrow(path: str, home: str) -> bool:
    """Whether the path exists, and does not hold a whole home or temporary folder."""
    real = os.path.realpath(path)
    wide = (home, os.path.join(home, ".local/share"), "/tmp")
    return os.path.exists(real) and not any(inside(folder, real) for folder in wide)


def has_no_secret(path: str) -> bool:
    try:
        with open(path, errors="replace") as file:
            text = re.sub(r"(?s)<!--.*?-->", "", file.read())
    except OSError:
        return False
    return not re.search(r"(?i)pass|token|secret|key|header|://[^/\s]*@", text)


def shared_git_folders(folder: str) -> list[str]:
    """What git reads elsewhere, when the folder is a linked worktree or a submodule."""
    try:
        with open(os.path.join(folder, ".git")) as file:
            own = os.path.join(folder, file.read(4096).partition("gitdir:")[2].strip())
    except (OSError, ValueError):
        return []
    own = os.path.normpath(own)
    if not os.path.exists(os.path.join(own, "HEAD")):
        return []
    if not os.path.exists(os.path.join(own, "commondir")):
        return [own]
    shared = os.path.dirname(os.path.dirname(own))
    return [own, *(f"{shared}/{name}" for name in ("objects", "refs", "packed-refs", "shallow"))]
