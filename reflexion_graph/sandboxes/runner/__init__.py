"""The code that runs a program. It needs only Python 3.9 and its standard library.

| Process | Modules |
|---|---|
| The supervisor (the host, or a remote kernel) | `workers`, `forked`, `watch` |
| The fork server, which never reads a job | `server`, `confine` |
| The program's process | `harness`, `suites`, `values`, `repl` |

Imports within the package are relative, since it is also loaded under another name.
"""
