# Reviews of the present branch from several angles at once, and one summary. Nothing is committed.
#   gatework run pipelines/review.yaml && gatework output review summary
agents:
  coder: {use: claude}
defaults: {agent: coder, contract: contracts/findings.yaml, diff_from: main, on_stale: redo}

nodes:
  review:
    for_each: [correctness, security, performance]
    task: Review the changes for ${{ item }}. Write what you find to reports/${{ item }}.md.
    outputs: reports/${{ item }}.md
  summary:
    task: Check each finding in reports/ against the code. Write those that hold, worst first, to reports/summary.md.
    needs: review
    outputs: reports/summary.md
