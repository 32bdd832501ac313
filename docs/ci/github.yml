# A gate with no store. Replace OWNER with the account that hosts your copy of evaldash.
name: evals

on:
  pull_request:
  schedule:
    - cron: "0 2 * * *"

permissions:
  contents: read
  issues: write
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: ./run-evals.sh results/
      - uses: OWNER/evaldash@main
        with:
          results: results/
