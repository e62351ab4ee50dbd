# One package of an npm workspace, for a node with `for_each`.
intent: The tests of ${{ item }} pass.
protect: ["${{ item }}/test", package.json, .npmrc]
sandbox:
  build: sandbox/node.Dockerfile
  prepare: {run: npm ci, inputs: [package.json, package-lock.json, packages/*/package.json]}
checks:
  - name: tests
    run: cd "$GATEWORK_ITEM" && node --test --test-reporter=junit --test-reporter-destination=report.xml
    junit: ${{ item }}/report.xml
