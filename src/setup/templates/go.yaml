intent: Every package builds, and its tests pass.
# What steers `go test`. Add the tests that no agent may touch, as in "**/*_test.go".
protect: [go.work, "**/main_test.go"]
sandbox:
TOOLCHAIN
  prepare:
    inputs: ["**/go.mod", "**/go.sum", go.work, go.work.sum]
    run: go mod download -modcacherw
PASSED
  warm: go test -run '^$' ./...
checks:
  - {name: tests, run: go test -count=1 ./...}
