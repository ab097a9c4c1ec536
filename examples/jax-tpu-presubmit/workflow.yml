name: TPU presubmit
on:
  pull_request:
  workflow_dispatch:
    inputs:
      hold:
        description: Wait for someone to connect
        type: choice
        options: [none, start, failure]

env:
  POOL: ${{ vars.CHIPHERD_POOL }}
  CHIPHERD_TOKEN: ${{ secrets.CHIPHERD_TOKEN }}

jobs:
  test:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: python build/build.py build --wheels=jaxlib
      - run: exec chipherd run --coordinator "$POOL" --profile presubmit --hold "${HOLD:-none}"
        env:
          HOLD: ${{ inputs.hold }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: { name: junit, path: "*junit.xml" }
