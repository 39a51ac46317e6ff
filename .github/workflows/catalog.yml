name: Refresh the catalog
on:
  schedule:
    - cron: "43 3 * * *"
  workflow_dispatch:
permissions:
  contents: write
  pull-requests: write
concurrency: catalog
env:
  GH_TOKEN: ${{ github.token }}
jobs:
  refresh:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - run: pip install -e .
      # Each scan is saved at once, so a run that is cut short still has rows to offer.
      - run: timeout --signal=INT 5h .ci/refresh-catalog > "$RUNNER_TEMP/close-calls.md"
      - name: Publish it for `gpu-arch catalog update`
        if: ${{ !cancelled() }}
        run: |
          gpu-arch catalog merge gpu_arch/catalog/data -o "$RUNNER_TEMP/catalog.json"
          gpu-arch catalog update --from "$RUNNER_TEMP/catalog.json"
          gh release view catalog > /dev/null || gh release create catalog --prerelease --notes "Refreshed daily."
          gh release upload catalog "$RUNNER_TEMP/catalog.json" --clobber
      - name: Open a pull request
        if: ${{ !cancelled() }}
        run: |
          git add gpu_arch/catalog/data
          git diff --cached --quiet -- . ':!*/date.txt' && exit 0
          git switch -c catalog-refresh
          git -c user.name=gpu-arch -c user.email=gpu-arch@example.invalid commit -am "Refresh the catalog"
          git push --force origin catalog-refresh
          number=$(gh pr list --head catalog-refresh --json number --jq '.[].number')
          if [ -n "$number" ]; then
            gh pr edit "$number" --body-file "$RUNNER_TEMP/close-calls.md"
          else
            gh pr create --title "Refresh the catalog" --body-file "$RUNNER_TEMP/close-calls.md"
          fi
