"""The code that runs a program. It needs Python 3.9 and the standard library, and no more.

| Process | Modules |
|---|---|
| The supervisor (the host, or a remote kernel) | `workers`, `forked`, `watch` |
| The fork server, which never reads a job | `server`, `confine` |
| The program's own | `harness`, `suites`, `values`, `repl` |

Imports within the package are relative, since it is also loaded under another name.
"""
