"""The code that runs a program or a command. It needs only Python 3.9 and its standard library.

| Part | Modules |
|---|---|
| A program's supervisor (the host, or a remote kernel) | `workers`, `forked`, `watch` |
| The fork server, which never reads a job | `server` |
| The program's process | `harness`, `suites`, `values`, `repl` |
| A command's supervisor | `command`, `jail`, `toolchains`, `git_guard` |
| Confinement, for both | `confine`, `namespaces`, `kernel` |
| The entry points on an E2B machine | `remote` |

Imports within the package are relative, since it is also loaded under another name.
"""
