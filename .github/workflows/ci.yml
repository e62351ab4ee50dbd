name: ci
on:
  push:
    branches: [main]
  pull_request:
concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # It fetches actionlint and Gitea.
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Allow the user namespaces that bubblewrap needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy && rustup default 1.95
      - run: cargo clippy --workspace --locked --all-targets --all-features -- -D warnings
      - run: cargo build --locked && echo "$PWD/target/debug" >> "$GITHUB_PATH"
      - name: Set gatework up in a small project
        run: |
          cargo new "$RUNNER_TEMP/project" --lib
          cd "$RUNNER_TEMP/project"
          cargo generate-lockfile
          git add . && git -c user.name=ci -c user.email=ci@localhost commit --message Start
          gatework init
          gatework validate pipelines/change.yaml
      - name: Without Docker, doctor says that no goal can run
        working-directory: ${{ runner.temp }}/project
        run: |
          status=0
          gatework doctor || status=$?
          test "$status" = 3
      # Docker needs a virtual machine, which only the Intel runners can start.
      - if: runner.arch == 'X64'
        run: brew install colima docker && colima start --cpu 2 --memory 6
      - name: Run the demo, with its gates on Docker
        if: runner.arch == 'X64'
        run: gatework demo "$RUNNER_TEMP/demo"
      # The tests' scripts use GNU's sed, and those of the capture make a name that APFS refuses.
      - run: brew install gnu-sed && echo "$(brew --prefix gnu-sed)/libexec/gnubin" >> "$GITHUB_PATH"
      - name: Test the crates that need no sandbox
        run: >-
          cargo test --workspace --locked --no-fail-fast --lib
          --exclude gatework --exclude gatework-daemon --exclude gatework-sandbox
          -- --skip slow:: --skip capture::tests::
