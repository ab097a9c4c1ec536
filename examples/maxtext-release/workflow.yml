name: Release
on:
  push:
    tags: ["v*"]

env:
  POOL: ${{ vars.CHIPHERD_POOL }}
  CHIPHERD_TOKEN: ${{ secrets.CHIPHERD_TOKEN }}

jobs:
  build:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: tools/build_and_push_images.sh all "$GITHUB_RUN_ID"
      # The outside system ends with:
      #   chipherd gate --coordinator POOL --commit COMMIT --key PIPELINE --record end-to-end pass|fail
      - run: tools/start_end_to_end_checks.sh "$GITHUB_SHA" "$GITHUB_RUN_ID"

  test:
    needs: build
    runs-on: self-hosted
    strategy:
      fail-fast: false
      matrix:
        profile: [tpu, gpu, cpu]
    steps:
      - uses: actions/checkout@v4
      - run: exec chipherd run --coordinator "$POOL" --profile ${{ matrix.profile }} --set "pipeline=$GITHUB_RUN_ID"
      # A job that failed before its run began would keep the gate waiting.
      - if: failure()
        run: chipherd gate --coordinator "$POOL" --commit "$GITHUB_SHA" --key "$GITHUB_RUN_ID" --record ${{ matrix.profile }} fail

  publish:
    needs: build
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: exec chipherd gate --coordinator "$POOL" --commit "$GITHUB_SHA" --key "$GITHUB_RUN_ID" --require tpu gpu cpu end-to-end --wait 5h
      - run: tools/publish.sh "$GITHUB_RUN_ID"
