# See docs/releasing.md.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

defaults:
  run:
    shell: bash

env:
  # HOST/PATH. Without it, nothing is pushed to any registry.
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: x86_64, runner: ubuntu-24.04}
          - {architecture: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: |
          version=$(hack/release --version)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version."
            exit 1
          fi
      - name: Install Rust and buildah
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --no-self-update
          rustup default "$rust"
          sudo apt-get update
          sudo apt-get install -y buildah uidmap
      - run: hack/release ${REGISTRY:+--image "$REGISTRY/fencegate"}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: target/release-files
          if-no-files-found: error

  push:
    needs: build
    if: vars.REGISTRY != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/download-artifact@v5
      - name: Push one image for both architectures, and then the chart
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          login=(--username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}")
          buildah login "${login[@]}" <<<"$REGISTRY_PASSWORD"
          helm registry login "${login[@]}" <<<"$REGISTRY_PASSWORD"
          buildah manifest create both
          for folder in x86_64 aarch64; do
            (cd $folder && sha256sum --check SHA256SUMS)
            buildah manifest add both "oci-archive:$PWD/$folder/fencegate-$version-linux-$folder.oci.tar"
          done
          buildah manifest push --all both "docker://$REGISTRY/fencegate:$version"
          helm push "x86_64/fencegate-$version.tgz" "oci://$REGISTRY/charts"

  release:
    # After the push, if there is one, so that no released chart names an image that is not there.
    needs: [build, push]
    if: ${{ !cancelled() && needs.build.result == 'success' && needs.push.result != 'failure' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
      - name: Gather the files, with one chart and one list of checksums
        run: |
          for folder in x86_64 aarch64; do (cd $folder && sha256sum --check SHA256SUMS); done
          mkdir files
          mv x86_64/fencegate-* aarch64/fencegate-*-aarch64.* files
          cd files
          sha256sum fencegate-* >SHA256SUMS
      - name: Attach them to a release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          flags=(--verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" files/*
