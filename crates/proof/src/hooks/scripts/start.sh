# shellcheck shell=sh
# Writes the hooks into a folder, and then becomes the check.
#
# The arguments are the folder, the programs to stand in for, pairs of a file's name and its text,
# `--`, and the check's command. If the hooks can't be written, the check runs without them.

folder=$1
programs=$2
shift 2

is_ready=yes
rm -rf "$folder" && mkdir -p "$folder/bin" "$folder/python" "$folder/results" || is_ready=""
while [ "$1" != -- ]; do
    [ -z "$is_ready" ] || printf %s "$2" > "$folder/$1" || is_ready=""
    shift 2
done
shift

if [ -n "$is_ready" ]; then
    for program in $programs; do
        # A name that ends in `?` gets a stand-in only if the real program is there.
        case $program in
            *\?) command -v "${program%\?}" > /dev/null || continue ;;
        esac
        program=${program%\?}
        printf '#!/bin/sh\nexec /bin/sh "%s/runner.sh" %s "$@"\n' "$folder" "$program" > "$folder/bin/$program"
    done
    chmod +x "$folder"/bin/* 2> /dev/null
    export GATEWORK_TESTS="$folder" GATEWORK_TESTS_ROOT="$PWD"
    export PATH="$folder/bin:$PATH"
    export PYTHONPATH="$folder/python${PYTHONPATH:+:$PYTHONPATH}"
    export NODE_OPTIONS="--require $folder/preload.cjs${NODE_OPTIONS:+ $NODE_OPTIONS}"
fi
exec "$@"
