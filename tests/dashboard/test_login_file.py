"""Validation of the login file, and the identities that claims establish."""

import pytest

from evaldash.dashboard.server.config import AccessConfig
from evaldash.dashboard.server.login_file import LoginError, read_login_file
from evaldash.dashboard.server.oidc import merge_userinfo
from evaldash.errors import InputError
from tests.dashboard.deployment import write_login_file

APPROVER_EMAIL = "release-manager@example.com"


@pytest.fixture
def login_config(tmp_path):
    return read_login_file(write_login_file(tmp_path))


@pytest.mark.parametrize(
    ("email", "is_viewer", "is_approver"),
    [
        ("Release-Manager@Example.com", True, True),
        ("viewer@example.com", True, False),
        ("viewer@example.com.other.example", False, False),
        ("viewer@other.example@example.com", False, False),
        ("viewer@exampleXcom", False, False),
        (f"{APPROVER_EMAIL}\n", False, False),
    ],
)
def test_list_entries_match_the_entire_address(login_config, email, is_viewer, is_approver):
    identity = login_config.resolve_identity({"email": email, "email_verified": True})
    assert login_config.is_viewer(identity) == is_viewer
    assert login_config.is_approver(identity) == is_approver


@pytest.mark.parametrize("email_verified", [False, None, "false", ""])
def test_unverified_email_is_rejected(login_config, email_verified):
    with pytest.raises(LoginError, match="not verified"):
        login_config.resolve_identity({"email": APPROVER_EMAIL, "email_verified": email_verified})


def test_other_claim_ignores_the_unverified_email(tmp_path):
    login_config = read_login_file(write_login_file(tmp_path, claim="sub", viewers=["17"]))
    identity = login_config.resolve_identity({"sub": "17", "email": APPROVER_EMAIL})
    assert identity.name == "17"
    assert login_config.is_viewer(identity)
    assert not login_config.is_approver(identity)


@pytest.mark.parametrize(
    ("id_token_claims", "userinfo"),
    [
        ({"email": APPROVER_EMAIL}, {"email": "other@example.com", "email_verified": True}),
        ({"email": APPROVER_EMAIL}, {"email_verified": True}),
        ({"email_verified": True}, {"email": APPROVER_EMAIL}),
        ({"email_verified": False}, {"email": APPROVER_EMAIL, "email_verified": True}),
    ],
)
def test_verification_does_not_transfer_between_sources(login_config, id_token_claims, userinfo):
    claims = merge_userinfo({"sub": "17", **id_token_claims}, {"sub": "17", **userinfo})
    with pytest.raises(LoginError, match="not verified"):
        login_config.resolve_identity(claims)


def test_userinfo_of_another_account_is_rejected():
    with pytest.raises(LoginError, match="'sub'"):
        merge_userinfo({"sub": "17"}, {"sub": "18"})


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"aprovers": []}, "Did you mean 'approvers'"),
        ({"viewers": "*@example.com"}, "array.*viewers"),
        ({"client_id": None}, "client_id"),
        ({"cookie_secret": "short"}, "32.*cookie_secret"),
        ({"session_hours": 720}, "24.*session_hours"),
        ({"session_hours": 0}, "session_hours"),
        ({"claim": "preferred_username"}, "preferred_username"),
    ],
)
def test_invalid_login_file_prevents_start_up(tmp_path, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        AccessConfig(url="https://evals.example.com", login_file=write_login_file(tmp_path, **overrides))
