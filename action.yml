name: gatework
description: Verifies a pull request, or does one round of `gatework serve`, with its state kept in the cache
inputs:
  command:
    description: "`verify` judges the pull request of the event, and `serve` does one round"
    default: verify
  token:
    description: The token for GitHub's API
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - id: source
      shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/github/steps.sh" describe-source'
    - uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/gatework-program
        key: gatework-program-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.hash }}
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/github/steps.sh" install'
    # Each pull request has a state of its own, so that no stranger's run feeds `serve`.
    - uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/gatework-state
        key: gatework-${{ inputs.command }}-${{ github.event.pull_request.number }}-run-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: gatework-${{ inputs.command }}-${{ github.event.pull_request.number }}-run-
    - shell: bash
      env:
        COMMAND: ${{ inputs.command }}
        GH_TOKEN: ${{ inputs.token }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
      run: '"$GITHUB_ACTION_PATH/deploy/github/steps.sh" run'
    - if: always()
      shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/github/steps.sh" finish'
    # It is saved after a failure too, since that work was paid for.
    - if: always()
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/gatework-state
        key: gatework-${{ inputs.command }}-${{ github.event.pull_request.number }}-run-${{ github.run_id }}-${{ github.run_attempt }}
