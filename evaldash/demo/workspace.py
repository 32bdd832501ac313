"""Builds the demo workspace: a store, a policy, and a series of signed-off baselines."""

from datetime import timedelta
from importlib.resources import files
from pathlib import Path

from evaldash.api.baseline import approve_proposal, propose_baseline
from evaldash.api.ingest import ingest
from evaldash.api.workspace import DEFAULT_STORE_DIRECTORY, Workspace, open_store
from evaldash.demo.events import SIGN_OFFS
from evaldash.demo.history import generate_demo_tables
from evaldash.gating.policy_file import DEFAULT_FILE

APPROVER = "Demo release manager"
SIGNOFF_DELAY = timedelta(hours=8)


def build_demo(directory: Path) -> Workspace:
    """Fill the empty `directory` with .evaldash, evaldash.toml and baselines/, and return its workspace."""
    directory.mkdir(parents=True, exist_ok=True)
    policy_path = directory / DEFAULT_FILE
    policy_path.write_bytes(files(__package__).joinpath("policy.toml").read_bytes())
    workspace = open_store(directory / DEFAULT_STORE_DIRECTORY, policy=policy_path)
    for suite, table in generate_demo_tables().items():
        ingest(workspace, table)
        for run_id, reason in SIGN_OFFS[suite].items():
            proposal = propose_baseline(workspace, run_id, suite=suite)
            signed_at = proposal.run.info.timestamp + SIGNOFF_DELAY
            approve_proposal(workspace, proposal, APPROVER, reason, proposal.to_accept, now=signed_at)
    return workspace
