name: evaldash
description: Gate eval results against the signed baselines, and keep their history.

inputs:
  mode:
    description: "`gate` imports and gates; `import` only imports; `pull` opens a pull request with new sign-offs."
    default: gate
  results:
    description: A results file or directory. Leave it out to gate what earlier jobs of this run imported.
  store:
    description: The store, such as s3://BUCKET/PREFIX. Without one, nothing is imported.
  shard:
    description: Which shard `results` is, as in 2/4.
  lane:
    description: pr, nightly or release.
    default: ${{ contains(fromJSON('["pull_request", "merge_group"]'), github.event_name) && 'pr' || 'nightly' }}
  rerun-command:
    description: A command that evaluates the ids in $EVALDASH_ITEMS, and writes results to $EVALDASH_RESULTS.
  suite:
    description: The only suite of this job. By default, every suite must have results.
  token:
    description: For the comment, the issue and the pull request.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        update-environment: false

    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/evaldash"
        "$RUNNER_TEMP/evaldash/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
        # Only the command goes on PATH, so that the rerun command still gets the job's own Python.
        mkdir -p "$RUNNER_TEMP/evaldash-bin"
        ln -sf "$RUNNER_TEMP/evaldash/bin/evaldash" "$RUNNER_TEMP/evaldash-bin"
        echo "$RUNNER_TEMP/evaldash-bin" >> "$GITHUB_PATH"

    - name: Import
      if: ${{ inputs.mode != 'pull' && inputs.store != '' && inputs.results != '' }}
      continue-on-error: ${{ inputs.mode == 'gate' }} # a gate on files needs no store
      shell: bash
      env:
        EVALDASH_STORE: ${{ inputs.store }}
        RESULTS: ${{ inputs.results }}
        SHARD: ${{ inputs.shard }}
        SUITE: ${{ inputs.suite }}
      run: |
        evaldash ingest "$RESULTS" --run-id "ci-$GITHUB_RUN_ID" --replace \
          ${SHARD:+--shard "$SHARD"} ${SUITE:+--suite "$SUITE"}

    - name: Gate
      if: ${{ inputs.mode == 'gate' }}
      shell: bash
      env:
        EVALDASH_STORE: ${{ inputs.store }}
        RESULTS: ${{ inputs.results }}
        LANE: ${{ inputs.lane }}
        RERUN_COMMAND: ${{ inputs.rerun-command }}
        SUITE: ${{ inputs.suite }}
      run: |
        options=(--lane "$LANE" --markdown evaldash-report/comment.md --html evaldash-report/gate.html)
        if [ -n "$SUITE" ]; then options+=(--suite "$SUITE"); else options+=(--all-suites); fi
        evaldash gate "${RESULTS:-ci-$GITHUB_RUN_ID}" "${options[@]}" ${RESULTS:+--run-id "ci-$GITHUB_RUN_ID"} \
          ${RERUN_COMMAND:+--rerun-command "$RERUN_COMMAND"}

    - name: Comment
      if: ${{ !cancelled() && inputs.mode == 'gate' && github.event_name == 'pull_request' && !github.event.pull_request.head.repo.fork }}
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        PULL_REQUEST: ${{ github.event.number }}
      run: |
        comment=evaldash-report/comment.md
        [ -f "$comment" ] || exit 0
        issues="repos/$GITHUB_REPOSITORY/issues"
        id=$(gh api --paginate "$issues/$PULL_REQUEST/comments" |
          jq -rs --arg marker "$(head -n 1 "$comment")" \
            'add | map(select(.user.type == "Bot" and (.body | startswith($marker)))) | .[0].id // empty')
        if [ -n "$id" ]; then
          gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$comment"
        else
          gh api --silent --method POST "$issues/$PULL_REQUEST/comments" --field "body=@$comment"
        fi

    - name: File an issue
      if: ${{ inputs.mode == 'gate' && github.event_name == 'schedule' }}
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        SUITE: ${{ inputs.suite }}
      run: |
        [ -f evaldash-issue.md ] || exit 0
        title="The nightly ${SUITE:+$SUITE }evals need attention"
        number=$(gh issue list --search "\"$title\" in:title" --json number --jq '.[0].number // empty')
        if [ -n "$number" ]; then
          gh issue edit "$number" --body-file evaldash-issue.md
        else
          gh issue create --title "$title" --body-file evaldash-issue.md
        fi

    - name: Keep the report
      if: ${{ !cancelled() && inputs.mode == 'gate' }}
      uses: actions/upload-artifact@v7
      with:
        name: evaldash-report-${{ inputs.suite || github.job }}
        path: evaldash-report
        overwrite: true

    - name: Open a pull request
      if: ${{ inputs.mode == 'pull' }}
      shell: bash
      env:
        EVALDASH_STORE: ${{ inputs.store }}
        GH_TOKEN: ${{ inputs.token }}
      run: |
        evaldash baseline --pull --format markdown > "$RUNNER_TEMP/sign-offs.md"
        evaldash baseline --pull --format json | jq -j '.baselines[] | .path + "\u0000"' | xargs -0 -r git add --
        git diff --cached --quiet && exit 0
        git -c user.name=evaldash -c user.email=evaldash@users.noreply.github.com commit -m "Update the eval baselines"
        git push --force origin HEAD:refs/heads/evaldash-baselines
        if [ -z "$(gh pr list --head evaldash-baselines --json number --jq '.[].number')" ]; then
          gh pr create --head evaldash-baselines --title "Update the eval baselines" --body-file "$RUNNER_TEMP/sign-offs.md"
        fi
