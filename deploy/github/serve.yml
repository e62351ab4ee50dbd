# Copy this to .github/workflows/gatework-serve.yml.
name: gatework serve
# A round finds reviews and failures of CI by itself. These events only make it come sooner.
on:
  schedule:
    - cron: "*/15 * * * *"
  issues:
    types: [labeled]
  issue_comment:
    types: [created]
  workflow_dispatch:
concurrency: gatework-serve
permissions:
  actions: read
  checks: read
  contents: write
  issues: write
  pull-requests: write
  statuses: write
jobs:
  serve:
    runs-on: ubuntu-latest
    steps:
      # A push with the workflow's own token starts no other workflow, so your CI wouldn't run on
      # gatework's pull requests. For that, put a user's or an app's token into the secret FORGE_TOKEN.
      - uses: actions/checkout@v4
        with:
          token: ${{ secrets.FORGE_TOKEN || github.token }}
          fetch-depth: 0
      - run: |
          git config user.name gatework
          git config user.email gatework@users.noreply.github.com
          npm install --global @anthropic-ai/claude-code
      # Name the repository that you got gatework from, and a commit of it.
      - uses: OWNER/gatework@COMMIT
        with:
          command: serve
          token: ${{ secrets.FORGE_TOKEN || github.token }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
