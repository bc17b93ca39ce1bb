#!/bin/sh
# Makes a virtual environment and installs Volley into it, at the versions of constraints.txt.
# An argument names extras, such as data,report. VENV names the folder, and PYTHON the interpreter.
set -eu

venv=${VENV:-.venv}
# In order of preference. 3.14 has no wheel of one package that the tests need.
current="3.13 3.12 3.14"
older="3.11 3.10"

fail() {
    echo "$*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null 2>&1
}

version_of() {
    # TensorFlow has no wheel for a free-threaded Python, whose version therefore ends in t.
    "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2] + sys.abiflags)' 2>/dev/null || true
}

fits() {
    case " $current $older " in
    *" $(version_of "$1") "*) ;;
    *) return 1 ;;
    esac
}

find_python() {
    for version in $1; do
        # pyenv's shims exist for every version, but run only the selected one.
        for python in "python$version" python3 python \
            "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
            if [ "$(version_of "$python")" = "$version" ]; then
                echo "$python"
                return
            fi
        done
    done
}

make_venv() {
    python=${PYTHON:-$(find_python "$current")}
    if [ -z "$python" ] && has uv && uv venv --seed --allow-existing --python 3.13 "$venv"; then
        return # uv has fetched it
    fi
    python=${python:-$(find_python "$older")}
    if [ -z "$python" ]; then
        fail "Volley needs Python 3.10 to 3.14.
Install uv, which fetches it (pipx install uv), and run make again.
Or install it yourself (apt install python3-venv, or conda create -n volley python=3.13)
and run: make PYTHON=/path/to/python3.13"
    elif has uv; then
        uv venv --seed --allow-existing --python "$python" "$venv"
    else
        "$python" -m venv "$venv" ||
            fail "$python cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv"
    fi
}

case $(uname -sm) in
"Linux x86_64" | "Linux aarch64" | "Darwin arm64") ;;
*) fail "Volley needs Linux on x86-64 or ARM, or macOS on Apple silicon. On Windows, use WSL 2." ;;
esac

if [ -n "${PYTHON:-}" ] && ! fits "$PYTHON"; then
    fail "PYTHON=$PYTHON does not run, or is not Python 3.10 to 3.14."
fi

if [ ! -x "$venv/bin/pip" ] || ! fits "$venv/bin/python"; then
    make_venv
elif [ -n "${PYTHON:-}" ] && [ "$(version_of "$PYTHON")" != "$(version_of "$venv/bin/python")" ]; then
    fail "$venv has Python $(version_of "$venv/bin/python"). Delete it, or name another folder with VENV=."
fi

extras=${1:-}
if nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
    extras=${extras:+$extras,}gpu
fi
package=.${extras:+[$extras]}

if has uv; then
    uv pip install --python "$venv/bin/python" --compile-bytecode -c constraints.txt -e "$package"
else
    "$venv/bin/pip" install -c constraints.txt -e "$package"
fi
