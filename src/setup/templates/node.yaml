intent: The test script of package.json passes.
# What steers the test runner. Add the tests that no agent may touch, as in `test`.
protect:
  - "**/{package.json,.npmrc,.mocharc.*,.babelrc,babel.config.*,jest.config.*,vite.config.*,vitest.config.*,vitest.workspace.*}"
  - "{.yarnrc,.yarnrc.yml,pnpm-workspace.yaml}"
  - "!**/node_modules"
sandbox:
TOOLCHAIN
  prepare:
    inputs: ["**/package.json", "{package-lock.json,pnpm-lock.yaml,pnpm-workspace.yaml,yarn.lock,.npmrc,.yarnrc.yml}", .yarn, patches]
    run: INSTALL
PASSED
  # Install scripts run here, since they may want sources, which `prepare` doesn't see.
  warm: REBUILD
checks:
  - {name: tests, run: MANAGER test}
