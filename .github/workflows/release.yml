# A tag such as v1.2.3 makes a release. Started by hand, this builds and checks, and publishes nothing.
name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04, sdist: "dist/chipherd-[0-9]*.tar.gz" }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - name: Install the Rust that Cargo.toml names
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal "$rust"
          rustup default "$rust"
      - run: scripts/build-release
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: ls "dist/chipherd-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Run a suite with the wheel on CentOS 7
        run: |
          docker run --rm -v "$PWD:/source:ro" -w /source "quay.io/pypa/manylinux2014_$ARCH" bash -ec '
            python3.12 -m venv /env
            /env/bin/pip install pytest dist/*.whl
            scripts/check-binary /env/bin/chipherd /env/bin/python'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            dist/*${{ matrix.arch }}*
            ${{ matrix.sdist }}
          if-no-files-found: error

  github:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { path: dist, merge-multiple: true }
      - working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum chipherd-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes chipherd-* SHA256SUMS

  # Set the variable once the name on PyPI is yours, with this workflow as its trusted publisher.
  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: github
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with: { path: dist, merge-multiple: true }
      - run: rm dist/chipherd-linux-*.tar.gz
      - uses: pypa/gh-action-pypi-publish@release/v1
