# Jobs to extend: .evaldash-gate, .evaldash-import and .evaldash-pull. See docs/guides/ci.md for the variables.
.evaldash:
  image: python:3.15
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables: { LANE: pr }
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables: { LANE: nightly }
  before_script:
    - apt-get update && apt-get install -y jq
    - pip install -r requirements.txt # evaldash and your harness

.evaldash-import:
  extends: .evaldash
  script:
    - eval "$EVAL_COMMAND"
    - evaldash ingest results/ --run-id "ci-$CI_PIPELINE_ID" --replace ${SHARD:+--shard "$SHARD"} ${SUITE:+--suite "$SUITE"}

.evaldash-gate:
  extends: .evaldash
  when: always # also after a failed shard, which the gate then reports
  script:
    - |
      candidate=("ci-$CI_PIPELINE_ID")
      if [ -n "$EVAL_COMMAND" ]; then
        eval "$EVAL_COMMAND"
        candidate=(results/ --run-id "ci-$CI_PIPELINE_ID")
        if [ -n "$EVALDASH_STORE" ]; then
          evaldash ingest "${candidate[@]}" --replace || echo "The results were not saved."
        fi
      fi
      evaldash gate "${candidate[@]}" --all-suites --lane "$LANE" ${RERUN_COMMAND:+--rerun-command "$RERUN_COMMAND"} \
        --markdown reports/comment.md --html reports/gate.html --junit reports/gate.xml
  after_script:
    - |
      if [ -n "$CI_MERGE_REQUEST_IID" ] && [ -f reports/comment.md ]; then
        notes="$CI_API_V4_URL/projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
        api() { curl --fail --silent --show-error --header "PRIVATE-TOKEN: $COMMENT_TOKEN" "$@"; }
        id=$(api "$notes?sort=asc&per_page=100" |
          jq -r --arg marker "$(head -n 1 reports/comment.md)" 'map(select(.body | startswith($marker))) | .[0].id // empty')
        if [ -n "$id" ]; then
          api --request PUT --data-urlencode body@reports/comment.md "$notes/$id" > /dev/null
        else
          api --request POST --data-urlencode body@reports/comment.md "$notes" > /dev/null
        fi
      fi
  artifacts:
    when: always
    paths: [reports, evaldash-issue.md]
    reports:
      junit: reports/gate.xml

.evaldash-pull:
  extends: .evaldash
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - |
      evaldash baseline --pull --format json | jq -j '.baselines[] | .path + "\u0000"' | xargs -0 -r git add --
      if ! git diff --cached --quiet; then
        git -c user.name=evaldash -c "user.email=evaldash@$CI_SERVER_HOST" commit -m "Update the eval baselines"
        git push --force -o merge_request.create \
          "https://oauth2:$BASELINE_TOKEN@$CI_SERVER_HOST/$CI_PROJECT_PATH.git" HEAD:refs/heads/evaldash-baselines
      fi
