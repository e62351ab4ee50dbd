# The same change in every package, each judged by its own tests and stale only with its own files.
objective: Port the packages to ES modules.
concurrency: 8
agents:
  coder: {use: claude}

nodes:
  port:
    agent: coder
    kind: migration
    for_each: {dirs: packages/*}
    task: Do the objective for ${{ item }}, and change no behaviour.
    owns: ${{ item }}/src
    inputs: ${{ item }}
    setup: npm ci
    contract: contracts/node-package.yaml

assembly:
  contract:
    sandbox:
      build: sandbox/node.Dockerfile
      prepare: {run: npm ci, inputs: [package.json, package-lock.json, packages/*/package.json]}
    checks: npm test
