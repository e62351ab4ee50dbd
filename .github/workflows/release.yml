# Builds and tests the wheel and the tarball on each platform. For a tag such as v0.2.0, it attaches
# them to a release. A run that is started by hand only keeps them as its artifacts.
name: release
on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:
permissions: {}
jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: The tag must be the version in Cargo.toml
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(cargo pkgid gatework | sed 's/.*[#@]//')"
      - run: scripts/dist
      # Ubuntu's AppArmor denies bubblewrap its user namespaces.
      - run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          scripts/check-dist
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  # A Mac's files also hold the Linux binary, which runs inside its containers.
  macos:
    needs: linux
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: macos-15, linux: ubuntu-24.04-arm}
          - {runner: macos-15-intel, linux: ubuntu-24.04}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.linux }}
          path: ${{ runner.temp }}/linux
      - run: cd "$RUNNER_TEMP/linux" && tar -xzf gatework-*.tar.gz --strip-components 1
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: LINUX_GATEWORK="$RUNNER_TEMP/linux/bin/gatework" scripts/dist
      # macOS has no bubblewrap.
      - run: brew install fish mandoc && scripts/check-dist --no-sandbox
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  # Only this job may write, and it runs none of the repository's code.
  publish:
    if: github.event_name == 'push'
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: built
      - name: Gather the files and their checksums
        run: |
          mkdir dist
          mv built/*/gatework-* dist
          cat built/*/SHA256SUMS > dist/SHA256SUMS
          cd dist && sha256sum --check SHA256SUMS
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          pages=$GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "gatework ${GITHUB_REF_NAME#v}" \
              --notes "See [what has changed]($pages/CHANGELOG.md) and [how to install it]($pages/docs/guides/install.md)."
