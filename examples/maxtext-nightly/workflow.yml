name: Nightly images
on:
  schedule:
    - cron: "0 4 * * *"
  workflow_dispatch:
    inputs:
      target:
        type: choice
        options: [all, tpu, gpu]

env:
  POOL: ${{ vars.CHIPHERD_POOL }}
  CHIPHERD_TOKEN: ${{ secrets.CHIPHERD_TOKEN }}
  TARGET: ${{ inputs.target || 'all' }}

jobs:
  nightly:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: tools/build_and_push_images.sh "$TARGET" "$GITHUB_RUN_ID"
      - run: exec chipherd run --coordinator "$POOL" --profile nightly --only "device=$TARGET" --set "tag=$GITHUB_RUN_ID"
      # The step above has the whole run's verdict. Each image that passed is promoted all the same,
      # by the digest that was tested.
      - if: ${{ !cancelled() && hashFiles('nightly.json') != '' }}
        run: |
          jq -r '.variants[] | select(.verdict == "passed") | .image.reference' nightly.json |
            while read -r image; do docker buildx imagetools create -t "${image%@*}:latest" "$image"; done
