name: chipherd
description: Run a pytest suite across TPUs and GPUs, and write one JUnit report.

inputs:
  args:
    description: Arguments for `chipherd run`. Quotes group words, and nothing is expanded.
    default: ""
  working-directory:
    description: Where to run it.
    default: .
  install-only:
    description: If true, only put chipherd on the PATH of later steps.
    default: "false"
  wheel:
    description: Install this wheel of chipherd. A pattern must match one file.
    default: ""
  release:
    description: >-
      Install this release of the action's repository. The default is the tag by which the action is
      used, if it is like v1.2.3. Otherwise the action's own source is built, which needs Rust.
    default: ""
  history:
    description: The history file to cache, absolute or from the working directory. If empty, none is cached.
    default: .chipherd/history.sqlite
  history-key:
    description: Jobs with the same key share a history, a compilation cache and the records of `--reuse`.
    default: ${{ github.job }}-${{ strategy.job-index }}
  compile-cache-folder:
    description: >-
      The folder of `--compile-cache` to cache, absolute or from the working directory. If empty, none is
      cached.
    default: .chipherd/compile-cache
  compile-cache-read-only:
    description: If true, nothing that the run compiles is saved, or reaches a pool. The default is true for a pull request.
    default: ${{ github.event.pull_request != null }}
  reuse-folder:
    description: >-
      The folder of the records of `--reuse` to cache, absolute or from the working directory. If empty,
      none is cached.
    default: .chipherd/reuse
  reuse-read-only:
    description: If true, the run leaves no records for `--reuse`. The default is true for a pull request.
    default: ${{ github.event.pull_request != null }}

# Inputs reach scripts only as variables, so that no input can be taken for code.
runs:
  using: composite
  steps:
    - name: Install chipherd
      shell: bash
      env:
        WHEEL: ${{ inputs.wheel }}
        RELEASE: ${{ inputs.release }}
        OWN_REPOSITORY: ${{ github.action_repository }}
        OWN_REF: ${{ github.action_ref }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-install"

    - name: Locate the history
      id: before
      if: inputs.install-only != 'true' && inputs.history != ''
      shell: bash
      env:
        CACHED: ${{ inputs.history }}
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-locate"

    - name: Restore the history
      id: history
      if: steps.before.outcome == 'success'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.before.outputs.path }}
        key: chipherd-history-${{ inputs.history-key }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: chipherd-history-${{ inputs.history-key }}-

    - name: Locate the compilations
      id: compilations-before
      if: inputs.install-only != 'true' && inputs.compile-cache-folder != ''
      shell: bash
      env:
        CACHED: ${{ inputs.compile-cache-folder }}
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-locate"

    - name: Restore the compilations
      id: compilations
      if: steps.compilations-before.outcome == 'success'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.compilations-before.outputs.path }}
        key: chipherd-compilations-${{ inputs.history-key }}-
        restore-keys: chipherd-compilations-${{ inputs.history-key }}-

    - name: Locate the records
      id: records-before
      if: inputs.install-only != 'true' && inputs.reuse-folder != ''
      shell: bash
      env:
        CACHED: ${{ inputs.reuse-folder }}
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-locate"

    - name: Restore the records
      id: records
      if: steps.records-before.outcome == 'success'
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.records-before.outputs.path }}
        key: chipherd-records-${{ inputs.history-key }}-
        restore-keys: chipherd-records-${{ inputs.history-key }}-

    - name: Run the tests
      id: tests
      if: inputs.install-only != 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CHIPHERD_ARGS: ${{ inputs.args }}
        CACHE_READ_ONLY: ${{ inputs.compile-cache-read-only }}
        REUSE_READ_ONLY: ${{ inputs.reuse-read-only }}
      # xargs reads quotes and expands nothing. A cancelled job signals only this process, hence exec.
      run: |
        words=$(mktemp "$RUNNER_TEMP/chipherd.XXXXXX")
        xargs -r printf '%s\0' <<<"$CHIPHERD_ARGS" >"$words"
        args=()
        while IFS= read -r -d '' word; do args+=("$word"); done <"$words"
        # An earlier release lacks these flags.
        if [[ $CACHE_READ_ONLY = true && $(chipherd run --help) = *--compile-cache-read-only* ]]; then
          args=(--compile-cache-read-only "${args[@]}")
        fi
        if [[ $REUSE_READ_ONLY = true && $(chipherd run --help) = *--reuse-read-only* ]]; then
          args=(--reuse-read-only "${args[@]}")
        fi
        # These differ between a pull request and its branch, and `--reuse` compares variables.
        unset CACHE_READ_ONLY REUSE_READ_ONLY
        echo "process=$$ $(cut -d ' ' -f 22 /proc/$$/stat)" >>"$GITHUB_OUTPUT"
        exec chipherd run "${args[@]}"

    - name: Interrupt the tests
      if: cancelled() && steps.tests.outputs.process != ''
      shell: bash
      env:
        PROCESS: ${{ steps.tests.outputs.process }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-interrupt"

    # Also after a failure, unlike actions/cache: files that failed go first next time.
    - name: Look for the history
      id: after
      if: ${{ !cancelled() && steps.history.outcome == 'success' }}
      shell: bash
      env:
        CACHED: ${{ inputs.history }}
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-locate"

    - name: Save the history
      if: ${{ !cancelled() && steps.after.outputs.exists == 'true' }}
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.before.outputs.path }}
        key: ${{ steps.history.outputs.cache-primary-key }}

    - name: Look for the compilations
      id: compilations-after
      if: ${{ !cancelled() && steps.compilations.outcome == 'success' && inputs.compile-cache-read-only != 'true' }}
      shell: bash
      env:
        CACHED: ${{ inputs.compile-cache-folder }}
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-locate"

    # The folder can be large, so it is saved only if it has other entries than it was restored with.
    - name: Save the compilations
      if: >-
        ${{ !cancelled() && steps.compilations-after.outputs.listing != ''
        && !endsWith(steps.compilations.outputs.cache-matched-key, steps.compilations-after.outputs.listing) }}
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.compilations-before.outputs.path }}
        key: chipherd-compilations-${{ inputs.history-key }}-${{ steps.compilations-after.outputs.listing }}

    - name: Look for the records
      id: records-after
      if: ${{ !cancelled() && steps.records.outcome == 'success' && inputs.reuse-read-only != 'true' }}
      shell: bash
      env:
        CACHED: ${{ inputs.reuse-folder }}
        WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action-locate"

    - name: Save the records
      if: >-
        ${{ !cancelled() && steps.records-after.outputs.listing != ''
        && !endsWith(steps.records.outputs.cache-matched-key, steps.records-after.outputs.listing) }}
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.records-before.outputs.path }}
        key: chipherd-records-${{ inputs.history-key }}-${{ steps.records-after.outputs.listing }}
