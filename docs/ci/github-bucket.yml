# Four shards and two more suites, with their history in a bucket, and reruns of the items in doubt.
name: evals

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "0 2 * * *"

permissions:
  contents: read
  issues: write
  pull-requests: write

env:
  AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
  AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}

jobs:
  evaluate:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { suite: support, shard: 1/4 }
          - { suite: support, shard: 2/4 }
          - { suite: support, shard: 3/4 }
          - { suite: support, shard: 4/4 }
          - { suite: safety }
          - { suite: coding }
    steps:
      - uses: actions/checkout@v7
      - run: ./run-evals.sh results/ ${{ matrix.suite }} ${{ matrix.shard }}
      - uses: OWNER/evaldash@main
        with:
          mode: import
          results: results/
          suite: ${{ matrix.suite }}
          shard: ${{ matrix.shard }}
          store: s3://BUCKET/evals

  gate:
    needs: evaluate
    if: ${{ !cancelled() }} # a skipped required check would count as passed
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/evaldash@main
        with:
          store: s3://BUCKET/evals
          rerun-command: ./run-evals.sh "$EVALDASH_RESULTS" "$EVALDASH_SUITE"
