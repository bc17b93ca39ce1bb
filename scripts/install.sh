#!/bin/sh
# Makes .venv and installs Volley into it, at the versions of constraints.txt.
# An argument names extras, such as data,report. PYTHON names an interpreter to try first.
set -eu

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null 2>&1
}

fits() {
    "$1" -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 10), (3, 11)))' 2>/dev/null
}

find_python() {
    # pyenv's shims exist for every version, but run only the selected one.
    for python in "${PYTHON:-python3.11}" python3.11 python3.10 python3 python \
        "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[01]*/bin/python; do
        if fits "$python"; then
            echo "$python"
            return
        fi
    done
}

make_venv() {
    python=$(find_python)
    if has uv; then
        uv venv --seed --allow-existing --python "${python:-3.11}" .venv
    elif [ -z "$python" ]; then
        fail "Volley needs Python 3.10 or 3.11, because Reverb is built for no later one.
Install uv, which fetches it (pipx install uv), and run make again.
Or install it yourself (apt install python3.11-venv, or conda create -n volley python=3.11)
and run: make PYTHON=/path/to/python3.11"
    else
        "$python" -m venv .venv ||
            fail "$python cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv"
    fi
}

[ "$(uname -sm)" = "Linux x86_64" ] ||
    fail "Volley needs Linux on x86-64, because Reverb is built for nothing else. WSL 2 is such a Linux."

if [ ! -x .venv/bin/pip ] || ! fits .venv/bin/python; then
    make_venv
fi

extras=${1:-}
if nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    extras=${extras:+$extras,}gpu
fi
package=.${extras:+[$extras]}

if has uv; then
    uv pip install --python .venv/bin/python --compile-bytecode -c constraints.txt -e "$package"
else
    .venv/bin/pip install -c constraints.txt -e "$package"
fi
