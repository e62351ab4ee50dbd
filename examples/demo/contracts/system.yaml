intent: Every test passes on the whole tree.
protect: [tests, spec]
checks:
  - name: all tests
    run: for test in tests/*.sh; do sh "$test" || exit; done
