intent: The test script of package.json passes.
# A change to these files, which control the test runner and its dependencies, waits for a person.
approval:
  - "**/{package.json,.npmrc,.mocharc.*,.babelrc,babel.config.*,jest.config.*,vite.config.*,vitest.config.*,vitest.workspace.*}"
  - "{package-lock.json,pnpm-lock.yaml,yarn.lock,.yarnrc,.yarnrc.yml,pnpm-workspace.yaml}"
  - "!**/node_modules"
sandbox:
TOOLCHAIN
  prepare:
    inputs: ["**/package.json", "{package-lock.json,pnpm-lock.yaml,pnpm-workspace.yaml,yarn.lock,.npmrc,.yarnrc.yml}", .yarn, patches]
    run: INSTALL
PASSED
  # Install scripts run here, because they may need source files, which `prepare` doesn't see.
  warm: REBUILD
checks:
  - {name: tests, run: MANAGER test}
