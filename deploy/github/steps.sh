#!/bin/sh
# Has the commands of the GitHub Action in action.yml. The argument names the step.
set -eu
source=$(cd "$(dirname "$0")/../.." && pwd)
program=$RUNNER_TEMP/gatework-program
export PATH="$program/bin:$PATH"
export GATEWORK_STATE="$RUNNER_TEMP/gatework-state"

describe_source() {
    cd "$source"
    hash=$(find Cargo.toml Cargo.lock src crates skills examples/demo -type f -exec sha256sum {} + | sort | sha256sum | cut -c 1-32)
    echo "hash=$hash" >> "$GITHUB_OUTPUT"
}

install() {
    [ -x "$program/bin/gatework" ] || cargo install --locked --path "$source" --root "$program" --target-dir "$RUNNER_TEMP/gatework-build"
}

verify() {
    status=0
    gatework verify --pr "${PULL_REQUEST:?verify needs the event of a pull request}" || status=$?
    # Work that waits for a person has a pending status, and the job itself has done its part.
    [ "$status" = 0 ] || [ "$status" = 4 ] || exit "$status"
}

run() {
    # On GitHub Enterprise, this is what allows the token to go to that host.
    export GH_HOST="${GITHUB_SERVER_URL#*://}"
    case $COMMAND in
        verify) verify ;;
        serve) gatework serve --once ;;
        *) echo "The command is \"$COMMAND\", and must be verify or serve." >&2; exit 2 ;;
    esac
}

finish() {
    gatework gc --older-than 90d || true
    gatework daemon stop
}

case $1 in
    describe-source) describe_source ;;
    install | run | finish) "$1" ;;
    *) echo "There is no step $1." >&2; exit 2 ;;
esac
