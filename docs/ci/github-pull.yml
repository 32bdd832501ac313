# Opens a pull request when someone has signed off a baseline in the shared dashboard.
name: eval baselines

on:
  workflow_dispatch:
  schedule:
    - cron: "0 * * * *"

jobs:
  pull:
    runs-on: ubuntu-latest
    env:
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v7
        with:
          token: ${{ secrets.BASELINE_TOKEN }}
      - uses: OWNER/evaldash@main
        with:
          mode: pull
          store: s3://BUCKET/evals
          token: ${{ secrets.BASELINE_TOKEN }}
