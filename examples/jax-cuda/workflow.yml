name: CUDA tests
on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      hold:
        description: Halt for a connection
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
      - run: |
          for py in 3.11 3.12; do
            python build/build.py build --wheels=jaxlib,jax-cuda-plugin,jax-cuda-pjrt \
              --python_version="$py" --output_path="dist/$py"
          done
      - run: exec chipherd run --coordinator "$POOL" --profile cuda --hold "${HOLD:-none}"
        env:
          HOLD: ${{ inputs.hold }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: { name: junit, path: junit.xml }
