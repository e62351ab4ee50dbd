# expect WANTED COMMAND...
expect() {
    wanted=$1
    shift
    got=$("$@")
    if [ "$got" != "$wanted" ]; then
        echo "FAIL: $* gave '$got', not '$wanted'"
        exit 1
    fi
    echo "ok: $* gives $got"
}
