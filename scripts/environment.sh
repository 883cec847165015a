# Sourced by the other scripts. `prepare NAME ARGS...` runs `pip install ARGS...` in .venv,
# unless it has been done for NAME since pyproject.toml last changed.

find_python() {
    for candidate in "${PYTHON:-python3}" python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Bumpless needs Python 3.11 or later. Install it, or name it in PYTHON." >&2
    return 1
}

prepare() {
    local stamp=".venv/prepared-for-$1" python
    shift
    if [ ! -x .venv/bin/pip ]; then
        python=$(find_python)
        "$python" -m venv .venv
    fi
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Installing into .venv ..." >&2
        .venv/bin/pip install --quiet "$@"
        cp pyproject.toml "$stamp"
    fi
    PATH="$PWD/.venv/bin:$PATH"
}
