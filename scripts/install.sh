# shellcheck shell=sh
# Sourced by the other scripts, from the root. It installs Debian packages: for the whole machine
# where that needs no password, and else into target/tools, for these scripts alone.

tools=$PWD/target/tools
export PATH="$PATH:$tools/usr/bin:$HOME/.cargo/bin"
export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$tools/usr/lib/python3/dist-packages"

install_package() {
    echo "Installing $1" >&2
    if ! command -v apt-get > /dev/null; then
        echo "Please install $1 with your package manager, and run this again." >&2
        exit 3
    fi
    as_root=""
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2> /dev/null || { unpack_package "$1"; return; }
        as_root="sudo -n"
    fi
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$1" > /dev/null
}

unpack_package() (
    mkdir -p "$tools/apt/lists/partial" "$tools/apt/cache"
    cd "$tools/apt" || exit
    own_apt() { apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o Debug::NoLocking=1 "$@"; }
    own_apt update 2> /dev/null
    # shellcheck disable=SC2046 # One word for the package, and one for each that it still needs.
    own_apt download $({ echo "$1"; own_apt install --simulate --no-install-recommends "$1" | awk '/^Inst/ { print $2 }'; } | sort -u)
    for package in ./*.deb; do
        dpkg --extract "$package" "$tools" && rm "$package"
    done
)

# need PACKAGE COMMAND...: installs the package unless the command succeeds.
need() {
    package=$1
    shift
    "$@" > /dev/null 2>&1 || install_package "$package"
}

need gcc cc --version
need git git --version
