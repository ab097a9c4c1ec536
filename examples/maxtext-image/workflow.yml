name: Tests in the image
on: pull_request

env:
  POOL: ${{ vars.CHIPHERD_POOL }}
  CHIPHERD_TOKEN: ${{ secrets.CHIPHERD_TOKEN }}

jobs:
  test:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: |
          for device in tpu gpu cpu; do
            docker build --push --build-arg "DEVICE=$device" -t "registry.example/maxtext-$device:$GITHUB_RUN_ID" .
          done
      - run: exec chipherd run --coordinator "$POOL" --profile image --set "tag=$GITHUB_RUN_ID"
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
