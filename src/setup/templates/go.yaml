intent: Every package builds, and its tests pass.
# No agent may change these files, which control `go test`. Add any tests that must stay as they are, as in "**/*_test.go".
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
