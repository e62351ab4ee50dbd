# shellcheck shell=sh
# Prints each file of results after a line with the separator and the file's name.
#
# The arguments are the hooks' folder, the separator, and `search` if new JUnit reports should be
# looked for where no hook has written anything.

folder=$1
separator=$2

is_found=""
for file in "$folder"/results/*; do
    [ -s "$file" ] || continue
    is_found=yes
    printf '\n%s%s\n' "$separator" "${file##*/}"
    cat "$file"
done

if [ -z "$is_found" ] && [ "${3:-}" = search ]; then
    find . -name node_modules -prune -o -type f -name '*.xml' -newer "$folder/runner.sh" -print 2> /dev/null |
        sort | while IFS= read -r file; do
            grep -q '<testcase' "$file" || continue
            printf '\n%sjunit\n' "$separator"
            cat "$file"
        done
fi
exit 0
