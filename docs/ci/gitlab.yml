# Copy gitlab-template.yml to .gitlab/evaldash.yml first.
include: .gitlab/evaldash.yml

evals:
  extends: .evaldash-gate
  variables:
    EVAL_COMMAND: ./run-evals.sh results/
    # EVALDASH_STORE: s3://BUCKET/evals
