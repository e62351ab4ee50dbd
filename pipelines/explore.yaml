# A question about a codebase too large for one agent: one reads each part, and one joins the answers.
#   gatework run pipelines/explore.yaml --id retries --objective "Where are requests retried?"
concurrency: 8
agents:
  coder: {use: claude}
defaults: {agent: coder, contract: contracts/findings.yaml, on_stale: redo}

nodes:
  read:
    for_each: [api, storage, workers]
    task: Answer the objective for src/${{ item }} alone, in reports/${{ item }}.md.
    inputs: src/${{ item }}
    outputs: reports/${{ item }}.md
  answer:
    task: Join the reports in reports/ into one answer, in reports/answer.md.
    needs: read
    outputs: reports/answer.md
