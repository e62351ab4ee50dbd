intent: Every package builds, and its tests pass.
# A change to these files, which control `go test` and its dependencies, waits for a person.
approval: ["**/{go.mod,go.sum}", go.work, go.work.sum, "**/main_test.go"]
sandbox:
TOOLCHAIN
  prepare:
    inputs: ["**/go.mod", "**/go.sum", go.work, go.work.sum]
    run: go mod download -modcacherw
PASSED
  warm: go test -run '^$' ./...
checks:
  - {name: tests, run: go test -count=1 ./...}
