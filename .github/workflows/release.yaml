name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  build:
    strategy:
      matrix:
        # The oldest runners, so that the command needs no newer C library than most machines have.
        include:
          - {runner: ubuntu-22.04, name: linux-amd64}
          - {runner: ubuntu-22.04-arm, name: linux-arm64}
          - {runner: macos-14, name: macos-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install --profile minimal
      - run: cargo run --locked -p tenon-package -- archive
      - if: runner.os == 'Linux'
        run: cargo run --locked -p tenon-package -- images
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: target/dist

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    defaults:
      run:
        shell: bash -leo pipefail {0}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: target/built
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: crane kubernetes-helm=4.2 oras skopeo syft
      - name: Check the tag, and log in
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" Cargo.toml
          grep -qx "appVersion: $version" deploy/chart/Chart.yaml
          printf 'VERSION=%s\nREGISTRY=%s\n' "$version" "ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          mkdir target/assets
      - name: Publish the images, each with an SBOM
        run: |
          # The programs do not name their crates, so the list comes from the lock file.
          sbom=target/assets/tenon-$VERSION.spdx.json
          syft scan file:Cargo.lock --source-name tenon --source-version "$VERSION" --output "spdx-json=$sbom"
          for archive in target/built/linux-amd64/*.tar; do
            name=$(basename "$archive" .tar)
            image=$REGISTRY/$name:$VERSION
            for arch in amd64 arm64; do
              skopeo copy --preserve-digests "oci-archive:target/built/linux-$arch/$name.tar" "docker://$image-$arch"
            done
            crane index append --manifest "$image-amd64" --manifest "$image-arm64" --tag "$image"
            oras attach --artifact-type application/spdx+json "$image" "$sbom"
          done
      - name: Publish the chart
        run: |
          sed -i "s|registry: localhost|registry: $REGISTRY|" deploy/chart/values.yaml
          helm package deploy/chart --destination target/assets
          helm push "target/assets/tenon-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Publish the command and the CRDs
        run: |
          cp target/built/*/*.tar.gz target/assets
          tar --create --gzip --directory deploy --file "target/assets/tenon-$VERSION-crds.tar.gz" crds
          (cd target/assets && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md before you upgrade." \
            target/assets/* target/SHA256SUMS
