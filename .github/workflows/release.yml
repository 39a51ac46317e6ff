name: Build a release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - run: .ci/run
      - run: test "$(.venv/bin/gpu-arch --version)" = "gpu-arch ${GITHUB_REF_NAME#v}"
      - run: .venv/bin/python -m hatchling build
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
