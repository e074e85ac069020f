#!/bin/sh
# Install into .venv, then solve a task with the model in REFLEXION_MODEL, or else with the local one.
# Arguments go to `reflexion solve`.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
[ -x "$root/.venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$root/.venv"
echo "Installing into .venv ..." >&2
"$root/.venv/bin/pip" install --quiet --disable-pip-version-check --editable "$root[local]"
[ $# -gt 0 ] || set -- "$root/examples/tasks/parse_numbers.yaml" --strategy reflexion
exec "$root/.venv/bin/reflexion" solve "$@"
