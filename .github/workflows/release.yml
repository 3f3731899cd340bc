# Builds the wheel and the command for each system from a tag, tries both, and attaches them to a draft release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          # zig links against an old glibc, so that the files run on any distribution that pylance's do.
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, glibc: "2.28" }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, glibc: "2.28" }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, ending: .exe }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      GLIBC: ${{ matrix.glibc }}
      ENDING: ${{ matrix.ending }}
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the tools
        run: |
          rustup toolchain install
          pip install "maturin>=1.9,<2" pylance==15.0.0 ${GLIBC:+ziglang==0.17.1 cargo-zigbuild==0.24.1}
      - name: Build
        run: |
          maturin build --profile dist --target "$TARGET" --out dist ${GLIBC:+--zig --compatibility "manylinux_${GLIBC/./_}"}
          cargo "${GLIBC:+zig}build" --locked --profile dist --package lancepack-cli --target "$TARGET${GLIBC:+.$GLIBC}"
          cp "target/$TARGET/dist/lancepack$ENDING" "dist/lancepack-$TARGET$ENDING"
      - name: Compact a table with each, and have pylance judge it
        run: |
          pip install dist/*.whl
          python -c "import lance; [lance.write_dataset([{'id': i} for i in range(99)], t, max_rows_per_file=9) for t in ('a', 'b')]"
          "dist/lancepack-$TARGET$ENDING" optimize a --older-than 0s
          python -c "import lancepack; lancepack.optimize('b', cleanup_older_than='0s')"
          python -c "import lance; assert all((len(d.get_fragments()), len(d.to_table())) == (1, 99) for d in map(lance.dataset, 'ab'))"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --verify-tag
        env:
          GH_TOKEN: ${{ github.token }}
