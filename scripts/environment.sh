# Shared by the scripts beside it: makes .venv and the tests' own Pi, and does nothing when they are up to date.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
venv=$root/.venv
python=$venv/bin/python

find_python() {
    for name in python3 python3.14 python3.13 python3.12 python3.11; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "Roadie needs Python 3.11 or newer, and there is none on PATH." >&2
    exit 2
}

# prepare_python [EXTRA]
prepare_python() {
    stamp=$venv/installed-${1:-base}
    wanted=$(echo "$root" | cat - "$root/setup.cfg" | cksum)
    for done in "$stamp" "$venv/installed-test"; do # The test extra holds all the others.
        [ "$(cat "$done" 2>/dev/null)" = "$wanted" ] && return
    done
    echo "Setting up $venv…" >&2
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        base=$(find_python)
        "$base" -m venv --clear "$venv"
    fi
    # The compat mode is a plain path entry; the default one adds an import hook to every start.
    "$python" -m pip install --quiet --disable-pip-version-check --config-settings editable_mode=compat \
        --editable "$root${1:+[$1]}" >&2
    echo "$wanted" >"$stamp"
}

# The tests have systemd-analyze read the units. Where it is missing, Debian's is unpacked in .cache, not installed.
prepare_systemd_analyze() (
    home=$root/.cache/systemd
    if command -v systemd-analyze >/dev/null || [ -x "$home/systemd-analyze" ] || ! command -v apt-get >/dev/null; then
        return
    fi
    echo "Unpacking systemd-analyze in $home…" >&2
    mkdir -p "$home/lists/partial" "$home/archives/partial"
    set -- -qq -o "Dir::State::Lists=$home/lists" -o "Dir::Cache=$home" -o "Dir::Cache::Archives=$home/archives" \
        -o Debug::NoLocking=1
    apt-get "$@" update
    apt-get "$@" install --download-only --reinstall --no-install-recommends systemd
    for package in "$home"/archives/*.deb; do
        dpkg-deb --extract "$package" "$home/root"
    done
    cat >"$home/systemd-analyze" <<'END'
#!/bin/sh
root=$(dirname "$0")/root
case $1 in --user) scope=user ;; *) scope=system ;; esac
LD_LIBRARY_PATH=$(find "$root" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:) \
    SYSTEMD_UNIT_PATH=$root/usr/lib/systemd/$scope:$root/lib/systemd/$scope: exec "$root/usr/bin/systemd-analyze" "$@"
END
    chmod +x "$home/systemd-analyze"
)

prepare_tests() {
    prepare_python test
    prepare_systemd_analyze
    pinned=$("$python" -c 'from roadie.agents.pi.program import PINNED; print(PINNED)')
    if ! grep -qs "\"version\": \"$pinned\"" "$root/.cache/backends/pi/node_modules/@earendil-works/pi-coding-agent/package.json" ||
        ! grep -qsF "$root/" "$root/.cache/backends/pi/pi"; then
        "$venv/bin/roadie" backend install pi --data-dir "$root/.cache" >/dev/null
    fi
    "$python" -m compileall -q "$root/roadie"
    cd "$root"
}
