# A change of interface across crates: add the new one, move the callers side by side, remove the old.
#   gatework run pipelines/refactor.yaml --objective "Replace parse() with Parser::parse()"
agents:
  coder: {use: claude}
defaults: {agent: coder, kind: refactor, contract: contracts/cargo.yaml}

nodes:
  add:
    task: Add the new interface beside the old one.
    owns: crates/core/src
  callers:
    for_each: [crates/cli, crates/server]
    task: Move ${{ item }} to the new interface.
    needs: add
    owns: ${{ item }}/src
  remove:
    task: Remove the old interface.
    needs: callers
    owns: crates/core/src
