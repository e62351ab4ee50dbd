# Copy this to .github/workflows/gatework-verify.yml.
name: gatework verify
# This event gives a token that can set a status on a fork's pull request. The job checks out only the
# base. The pull request's code runs only in gatework's sandbox, which gets no token.
on:
  pull_request_target:
    types: [opened, reopened, synchronize, labeled, unlabeled]
  # For a fork, this event's token can only read. Run the job again by hand after a review there.
  pull_request_review:
    types: [submitted, dismissed]
concurrency: gatework-verify-${{ github.event.pull_request.number }}
permissions:
  contents: read
  issues: read
  pull-requests: write
  statuses: write
jobs:
  verify:
    # gatework's own pull requests have their status already.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && !startsWith(github.event.pull_request.head.ref, 'gatework/')
      || github.event.pull_request.head.repo.full_name != github.repository
      && github.event_name == 'pull_request_target'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.ref }}
          fetch-depth: 0
      # Name the repository that you got gatework from, and a commit of it.
      - uses: OWNER/gatework@COMMIT
