# shellcheck shell=sh
# Stands in for a program that may run tests. It has the real one report each test into the folder
# `results`. The first argument is the program's name or path.
#
# The file `keep-going` asks for every test to run, and for a failed test not to fail the program.
# Files named `only-*` select tests, with one value on each line.

folder=${0%/*}
program=$1
shift

# The tests, and the programs that they start, get the PATH without the stand-ins.
own_path=""
rest=$PATH:
while [ -n "$rest" ]; do
    [ "${rest%%:*}" = "$folder/bin" ] || own_path=$own_path${rest%%:*}:
    rest=${rest#*:}
done
own_path=${own_path%:}
real=$(PATH=$own_path && command -v "$program") || {
    echo "$program: not found" >&2
    exit 127
}

# Without this variable, a test has started the program, and so its tests are not the check's.
[ -n "${GATEWORK_TESTS:-}" ] || exec "$real" "$@"

has_argument() {
    wanted=$1
    shift
    for argument; do
        # shellcheck disable=SC2254 # The first argument is a pattern.
        case $argument in $wanted) return 0 ;; esac
    done
    return 1
}

keeps_going() {
    [ -e "$folder/keep-going" ]
}

# Prints the name of a new file of results. The names sort in the order of the runs.
new_results() {
    set -- "$1" "$folder"/results/*
    [ -e "$2" ] || set -- "$1"
    printf '%s/results/%04d-%s.%s' "$folder" $# $$ "$1"
}

# Runs the real program, and keeps its exit code, which a pipe would lose.
run_real() {
    PATH=$own_path GATEWORK_TESTS="" "$real" "$@"
    echo $? > "$folder/status-$$"
}

# Exits as the real program did. The argument is a pattern that finds a failed test in its results.
finish() {
    read -r status < "$folder/status-$$" || exit 1
    if keeps_going && { [ -e "$folder/only-tests.json" ] || grep -q -E "$1" "$results"; }; then
        exit 0
    fi
    exit "$status"
}

# Puts cargo's own lines back on standard error, for a check that pipes the output of the tests.
split_cargo_streams() {
    awk '
        /^ +(Running|Doc-tests) / { has_begun = 1; print > "/dev/stderr"; next }
        /^error: / || !(has_begun || /^\{/) { print > "/dev/stderr"; next }
        { print }'
}

# libtest has no machine-readable output on stable Rust, so its lines are read.
cargo_test() {
    # The quiet forms print a dot in place of each name.
    is_after_dashes=""
    has_targets=""
    for argument; do
        shift
        case $is_after_dashes$argument in
            -q | --quiet | --no-fail-fast | yes-q | yes--quiet | yes--format=terse)
                [ "$argument" != --no-fail-fast ] || never_stop=yes
                continue ;;
            --lib | --bin* | --example* | --test* | --bench* | --all-targets | --doc) has_targets=yes ;;
            --) is_after_dashes=yes ;;
        esac
        set -- "$@" "$argument"
    done
    if [ -z "$has_targets" ] && [ -e "$folder/only-cargo-targets" ]; then
        while IFS= read -r target; do set -- "$target" "$@"; done < "$folder/only-cargo-targets"
    fi
    if keeps_going || [ -n "${never_stop:-}" ]; then
        set -- --no-fail-fast "$@"
    fi
    if [ -e "$folder/only-rust-names" ]; then
        [ -n "$is_after_dashes" ] || set -- "$@" --
        while IFS= read -r name; do set -- "$@" "$name"; done < "$folder/only-rust-names"
    fi
    results=$(new_results libtest)
    export CARGO_TERM_QUIET=false
    # Only the order of both streams tells which program a test belongs to.
    # shellcheck disable=SC3013 # dash and BusyBox both have -ef.
    if [ /dev/stdout -ef /dev/stderr ]; then
        run_real ${toolchain:+"$toolchain"} test "$@" 2>&1 | tee "$results"
    else
        run_real ${toolchain:+"$toolchain"} test "$@" 2>&1 | tee "$results" | split_cargo_streams
    fi
    finish 'test result: .*FAILED'
}

cargo_nextest() {
    has_argument '--message-format*' "$@" && exec "$real" ${toolchain:+"$toolchain"} nextest run "$@"
    if keeps_going; then
        for argument; do
            shift
            case $argument in --fail-fast | --ff | --no-fail-fast | --nff | --max-fail=*) continue ;; esac
            set -- "$@" "$argument"
        done
        set -- --no-fail-fast "$@"
    fi
    if [ -e "$folder/only-rust-names" ]; then
        while IFS= read -r name; do set -- "$name" "$@"; done < "$folder/only-rust-names"
    fi
    results=$(new_results nextest)
    export NEXTEST_EXPERIMENTAL_LIBTEST_JSON=1
    run_real ${toolchain:+"$toolchain"} nextest run --message-format libtest-json "$@" > "$results"
    finish '"event":"failed"'
}

# Turns the events of `go test -json` back into the lines of a plain run, or with `yes` of a verbose one.
print_go_events() {
    awk -v verbose="$1" '
        !/^\{"/ { print; next }
        !match($0, /"Output":"([^"\\]|\\.)*"/) { next }
        { text = substr($0, RSTART + 10, RLENGTH - 11) }
        !verbose && text ~ /^(=== |PASS\\n| *--- (PASS|SKIP))/ { next }
        {
            gsub(/\\\\/, "\001", text); gsub(/\\n/, "\n", text); gsub(/\\t/, "\t", text)
            gsub(/\\"/, "\"", text); gsub(/\\u003c/, "<", text); gsub(/\\u003e/, ">", text)
            gsub(/\\u0026/, "\\&", text); gsub(/\001/, "\\", text)
            printf "%s", text
        }'
}

go_test() {
    for argument; do
        shift
        if [ "$argument" = ./... ] && [ -e "$folder/only-go-packages" ]; then
            while IFS= read -r package; do set -- "$@" "$package"; done < "$folder/only-go-packages"
        elif [ "$argument" != -failfast ] || ! keeps_going; then
            set -- "$@" "$argument"
        fi
    done
    if [ -e "$folder/only-go-names" ]; then
        set -- "-run=$(cat "$folder/only-go-names")" "$@"
    fi
    # A cached result would not be a run.
    ! keeps_going || set -- -count=1 "$@"
    results=$(new_results go)
    if has_argument -json "$@"; then
        run_real test "$@" | tee "$results"
    elif has_argument -v "$@"; then
        run_real test -json "$@" | tee "$results" | print_go_events yes
    else
        run_real test -json "$@" | tee "$results" | print_go_events ""
    fi
    finish '"Action":"fail".*"Test":'
}

node_test() {
    version=$("$real" --version)
    version=${version#v}
    # Older versions have no reporters.
    [ "${version%%.*}" -ge 20 ] || exec "$real" "$@"
    # Each reporter needs a destination once there are two.
    options="$* ${NODE_OPTIONS:-}"
    case $options in
        *--test-reporter-destination*) ;;
        *--test-reporter*) set -- --test-reporter-destination=stdout "$@" ;;
        *)
            usual=tap
            [ "${version%%.*}" -lt 23 ] || usual=spec
            set -- --test-reporter=$usual --test-reporter-destination=stdout "$@" ;;
    esac
    if [ -e "$folder/only-node-names" ]; then
        while IFS= read -r name; do set -- "--test-name-pattern=$name" "$@"; done < "$folder/only-node-names"
        export GATEWORK_TESTS_ONLY="$folder/only-tests.json"
    fi
    results=$(new_results lines)
    run_real "--test-reporter=$folder/node-reporter.cjs" "--test-reporter-destination=$results" "$@"
    finish '"outcome":"failed"'
}

ctest_run() {
    has_argument --output-junit "$@" && exec "$real" "$@"
    "$real" --help | grep -q -e --output-junit || exec "$real" "$@"
    for argument; do
        shift
        [ "$argument" = --stop-on-failure ] && keeps_going && continue
        set -- "$@" "$argument"
    done
    if [ -e "$folder/only-ctest-names" ]; then
        set -- -R "$(cat "$folder/only-ctest-names")" "$@"
    fi
    results=$(new_results ctest)
    run_real --output-junit "$results" "$@"
    finish '<failure'
}

is_node_test() {
    has_argument --test "$@" || { [ -f "${1:-}" ] && grep -q -E "[\"']node:test[\"']" "$1"; }
}

case ${program##*/} in
    cargo)
        toolchain=""
        case ${1:-} in +*) toolchain=$1 && shift ;; esac
        case "${1:-} ${2:-}" in
            "test "* | "t "*) shift && cargo_test "$@" ;;
            "nextest run" | "nextest r") shift 2 && cargo_nextest "$@" ;;
        esac
        set -- ${toolchain:+"$toolchain"} "$@" ;;
    go) [ "${1:-}" != test ] || { shift && go_test "$@"; } ;;
    node) ! is_node_test "$@" || node_test "$@" ;;
    ctest) ctest_run "$@" ;;
    *)
        # A Makefile often sets PYTHONPATH for the tests, which would leave the hook out.
        case :${PYTHONPATH:-}: in
            *":$folder/python:"*) ;;
            *) export PYTHONPATH="$folder/python${PYTHONPATH:+:$PYTHONPATH}" ;;
        esac ;;
esac
exec "$real" "$@"
