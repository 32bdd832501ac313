"""Login, logout and permissions through nginx with TLS and a path prefix, using the manual's recipes.

Tests are grouped by recipe, because changing the recipe restarts the server.
"""

import html
from urllib.parse import parse_qs, urlsplit

import pytest
from starlette.testclient import TestClient

from evaldash.dashboard.server.config import AccessConfig
from evaldash.dashboard.server.login_file import GOOGLE_ISSUER, read_login_file
from evaldash.dashboard.server.oidc import OidcEndpoints
from evaldash.dashboard.server.sessions import SESSION_COOKIE, SessionManager
from evaldash.store.signoffs import read_signoffs
from evaldash.store.store import Store
from tests.builders import build_store, write_csv
from tests.dashboard import browser_driver
from tests.dashboard.deployment import (
    NGINX_PATH,
    Deployment,
    MockProvider,
    submit_login_form,
    write_login_file,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # raised by the mock provider

SUITE = "private-suite"
APPROVER_EMAIL = "release-manager@example.com"
UPLOAD_PATH = "/_stcore/upload_file/session-id/file-id"
GOOGLE_APPROVER = {
    "iss": GOOGLE_ISSUER,
    "sub": "100000000000000000001",
    "email": APPROVER_EMAIL,
    "email_verified": True,
    "hd": "example.com",
    "name": "Release Manager",
}
GOOGLE_VIEWER = GOOGLE_APPROVER | {"sub": "100000000000000000002", "email": "viewer@example.com"}
ENTRA_APPROVER = {
    "ver": "2.0",
    "sub": "AAAAAAAAAAAAAAAAAAAAAPairwiseSubject",
    "oid": "00000000-0000-0000-0000-0000000000a1",
    "tid": "00000000-0000-0000-0000-0000000000f1",
    "email": APPROVER_EMAIL,
    "preferred_username": APPROVER_EMAIL,
    "name": "Release Manager",
    "roles": ["Evaldash.Approver"],
}
OKTA_APPROVER = {
    "ver": 1,
    "sub": "00u1a2b3c4",
    "amr": ["pwd"],
    "email": APPROVER_EMAIL,
    "email_verified": True,
    "preferred_username": APPROVER_EMAIL,
    "name": "Release Manager",
    "groups": ["evaldash-viewers", "evaldash-approvers"],
}
OKTA_USERINFO_ONLY_CLAIMS = {"email_verified", "groups"}


@pytest.fixture(scope="module")
def running_provider():
    with MockProvider().run_server() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset_behavior()
    return running_provider


@pytest.fixture(scope="module")
def running_deployment(running_provider, tmp_path_factory):
    if not NGINX_PATH:
        pytest.skip("needs nginx")
    directory = tmp_path_factory.mktemp("deployment")
    build_store(directory / ".evaldash", [[1, 0], [1, 1]], suite=SUITE)
    with Deployment(directory, running_provider).run_proxy() as deployment:
        yield deployment


@pytest.fixture
def google(running_deployment, provider):
    provider.metadata_overrides = {"issuer": GOOGLE_ISSUER, "end_session_endpoint": None}
    running_deployment.apply_recipe("Google")
    return running_deployment


@pytest.fixture
def entra(running_deployment, provider):
    running_deployment.apply_recipe("Microsoft Entra ID")
    return running_deployment


@pytest.fixture
def okta(running_deployment, provider):
    provider.userinfo_only_claims = OKTA_USERINFO_ONLY_CLAIMS
    running_deployment.apply_recipe("Okta")
    return running_deployment


@pytest.fixture
def client(running_deployment):
    with running_deployment.create_client() as client:
        yield client


def omit_claim(claims, name):
    return {key: value for key, value in claims.items() if key != name}


def get_role(client):
    """Return the role that the server's responses to `client` show: "approver", "viewer" or None."""
    page_status = client.get("/compare").status_code
    websocket_status = client.get("/_stcore/stream", headers=browser_driver.WEBSOCKET_HEADERS).status_code
    upload_response = client.put(UPLOAD_PATH)
    if page_status == 403:
        assert (websocket_status, upload_response.status_code) == (403, 403)
        return None
    assert (page_status, websocket_status) == (200, 101)
    # An approver's upload reaches Streamlit, which rejects it for lacking an XSRF token.
    return "approver" if "XSRF" in upload_response.text else "viewer"


def copy_session(deployment, client):
    """Return a new client that has a copy of the session cookie of `client`."""
    return deployment.create_client(cookies={SESSION_COOKIE: client.cookies[SESSION_COOKIE]})


def test_anonymous_client_reaches_only_the_health_check(google, client):
    assert get_role(client) is None
    for path in ("/", "/media/0123.csv", "/_stcore/metrics", "/_stcore/host-config"):
        assert client.get(path).status_code == 403
    assert client.get("/_stcore/health").status_code == 200


@pytest.mark.parametrize(
    ("claims", "expected_role", "expected_message"),
    [
        (GOOGLE_APPROVER, "approver", ""),
        (GOOGLE_VIEWER, "viewer", ""),
        (GOOGLE_VIEWER | {"email": "viewer@other.example"}, None, "viewer@other.example is not in"),
        (GOOGLE_APPROVER | {"email_verified": False}, None, "not verified"),
        (omit_claim(GOOGLE_APPROVER, "email_verified"), None, "no 'email_verified' claim"),
        (omit_claim(GOOGLE_APPROVER, "hd"), None, "personal Google account"),
        (GOOGLE_APPROVER | {"iss": "https://other.example"}, None, "iss"),
        (GOOGLE_APPROVER | {"aud": "another-client"}, None, "aud"),
    ],
)
def test_email_grants_access_only_if_verified(google, client, claims, expected_role, expected_message):
    response = google.log_in(client, claims)
    assert expected_message in html.unescape(response.text)
    assert get_role(client) == expected_role


def test_email_verified_is_read_from_userinfo(google, client):
    google.provider.userinfo_only_claims = OKTA_USERINFO_ONLY_CLAIMS
    google.log_in(client, GOOGLE_APPROVER)
    assert get_role(client) == "approver"


def test_session_cookie_is_restricted_to_https_and_the_prefix(google, client):
    google.log_in(client, GOOGLE_VIEWER)
    (cookie,) = [cookie for cookie in client.cookies.jar if cookie.name == SESSION_COOKIE]
    assert cookie.secure
    assert cookie.path == "/evals"
    assert cookie.has_nonstandard_attr("HttpOnly")


def test_prefix_without_trailing_slash_redirects_to_https(google, client):
    google.log_in(client, GOOGLE_VIEWER)
    assert client.get(google.url, follow_redirects=True).url == f"{google.url}/"


def test_login_does_not_return_to_another_site(google, client):
    response = google.log_in(client, GOOGLE_VIEWER, headers={"Referer": "https://127.0.0.1:1/evals/"})
    assert response.url == f"{google.url}/"


def test_provider_error_is_shown_as_text(google, client):
    client.get("/auth/login")
    query = {"error": "access_denied", "error_description": "<b>User is not assigned</b>"}
    response = client.get("/oauth2callback", params=query)
    assert response.status_code == 403
    assert "access_denied: &lt;b&gt;User is not assigned" in response.text


def test_token_endpoint_error_is_shown(google, client):
    google.provider.token_error = {"error": "invalid_client", "error_description": "The secret has expired"}
    assert "invalid_client: The secret has expired" in google.log_in(client, GOOGLE_APPROVER).text
    assert get_role(client) is None


def test_callback_is_rejected_in_another_browser(google, client):
    google.provider.add_user(GOOGLE_APPROVER)
    authorization_url = client.get("/auth/login").headers["location"]
    callback_url = client.post(authorization_url, data={"sub": GOOGLE_APPROVER["sub"]}).headers["location"]
    with google.create_client() as other_client:
        assert "did not start" in other_client.get(callback_url).text
        other_client.get("/auth/login")
        assert "mismatching_state" in other_client.get(callback_url).text
        assert get_role(other_client) is None


def test_session_expires(google, client):
    google.log_in(client, GOOGLE_APPROVER)
    assert get_role(client) == "approver"
    google.apply_recipe("Google", session_hours=1e-6)
    assert get_role(client) is None


def test_invalid_login_file_denies_access(google, client):
    google.log_in(client, GOOGLE_APPROVER)
    google.apply_recipe("Google", viewers="not a list")
    assert get_role(client) is None
    assert str(google.directory) not in client.get("/").text


def test_another_site_cannot_log_the_user_out(google, client):
    google.log_in(client, GOOGLE_VIEWER)
    client.get("/auth/logout", headers={"Sec-Fetch-Site": "cross-site"})
    assert get_role(client) == "viewer"


def test_new_login_revokes_the_previous_cookie(google, client):
    google.log_in(client, GOOGLE_APPROVER)
    with copy_session(google, client) as replay_client:
        google.log_in(client, GOOGLE_VIEWER)
        assert get_role(replay_client) is None


def test_viewer_returns_to_the_link_and_loses_access_when_removed(google, tab):
    viewer_tab = google.log_in_browser(tab(google, ignore_https_errors=True), GOOGLE_VIEWER, "/import?key=1")
    assert (viewer_tab.path, viewer_tab.query) == ("/evals/import", {"key": "1"})
    assert "Only approvers" in viewer_tab.page_text

    google.apply_recipe("Google", viewers=[])
    viewer_tab.page.get_by_text("is not in this dashboard's list").wait_for()  # with no click or restart


def test_logout_ends_access_in_every_tab(google, tab):
    first_tab = tab(google, ignore_https_errors=True)
    websockets = []
    first_tab.page.on("websocket", lambda websocket: websockets.append(websocket))
    google.log_in_browser(first_tab, GOOGLE_APPROVER, f"/sign-off?suite={SUITE}")
    first_tab.page.get_by_label("Reason").fill("Submitted after the logout")
    # Without the session check, the form stays on the screen and only the server can refuse it.
    first_tab.page.route("**/sign-off", lambda route: route.abort())
    second_page = first_tab.context.new_page()
    second_page.goto(f"{google.url}/import")

    second_page.get_by_role("link", name="Log out").click()
    second_page.get_by_role("link", name="Log in").wait_for()
    first_tab.page.get_by_role("button", name="Sign off as the baseline").dispatch_event("click")
    browser_driver.wait_until(websockets[-1].is_closed, lambda: second_page.wait_for_timeout(50))
    assert not read_signoffs(Store(google.directory / ".evaldash"), SUITE)

    first_tab.page.unroute_all()
    first_tab.page.get_by_role("link", name="Log in").wait_for()
    assert SUITE not in first_tab.page.inner_text("body")


def test_replayed_cookie_is_rejected_after_logout_and_after_restart(google, client):
    google.log_in(client, GOOGLE_APPROVER)
    with copy_session(google, client) as replay_client:
        assert get_role(replay_client) == "approver"
        client.get("/auth/logout")
        assert get_role(replay_client) is None
        google.restart_server()
        assert get_role(replay_client) is None


@pytest.mark.parametrize(
    ("claims", "expected_role", "expected_message"),
    [
        (ENTRA_APPROVER, "approver", ""),
        (ENTRA_APPROVER | {"roles": ["Evaldash.Viewer"]}, "viewer", ""),
        (ENTRA_APPROVER | {"roles": ["Other.Role"]}, None, "is not in"),
        (omit_claim(ENTRA_APPROVER, "roles"), None, "no 'roles' claim"),
    ],
)
def test_entra_roles_grant_access(entra, client, claims, expected_role, expected_message):
    response = entra.log_in(client, claims)
    assert expected_message in html.unescape(response.text)
    assert get_role(client) == expected_role


def test_approver_imports_signs_off_and_downloads(entra, tab, client, tmp_path):
    store = Store(entra.directory / ".evaldash")
    approver_tab = entra.log_in_browser(tab(entra, ignore_https_errors=True), ENTRA_APPROVER, "/import")
    page = approver_tab.page
    page.locator("input[type=file]").set_input_files(write_csv(tmp_path / "uploaded.csv", [1, 1]))
    approver_tab.click_text("Import 1 run")
    assert store.catalog().find_suites_with_run("uploaded")

    approver_tab.open_page("/sign-off", suite=SUITE)
    page.get_by_label("Reason").fill("The first baseline")
    approver_tab.click_text("Sign off as the baseline")
    assert read_signoffs(store, SUITE)[-1]["by"] == f"{APPROVER_EMAIL} ({ENTRA_APPROVER['oid']})"

    with page.expect_download() as download:
        page.get_by_role("button", name="Download the baseline file").first.click()
    download_url = download.value.url
    assert "/evals/media/" in download_url
    assert client.get(download_url).status_code == 403
    entra.log_in(client, ENTRA_APPROVER)
    response = client.get(download_url)
    assert response.content == download.value.path().read_bytes()
    assert response.headers["Cache-Control"] == "no-store"
    client.get("/auth/logout")
    assert client.get(download_url).status_code == 403


@pytest.mark.parametrize(
    ("groups", "expected_role"),
    [(OKTA_APPROVER["groups"], "approver"), (["evaldash-viewers"], "viewer"), ([], None)],
)
def test_okta_groups_grant_access(okta, client, groups, expected_role):
    response = okta.log_in(client, OKTA_APPROVER | {"groups": groups})
    authorization_query = response.history[0].url.params
    assert "groups" in authorization_query["scope"].split()
    assert authorization_query["code_challenge_method"] == "S256"
    assert get_role(client) == expected_role


def test_logout_also_ends_the_provider_session(okta, client):
    okta.log_in(client, OKTA_APPROVER)
    logout_url = urlsplit(client.get("/auth/logout").headers["location"])
    query = parse_qs(logout_url.query)
    assert logout_url.path == "/oauth2/end_session"
    assert query["id_token_hint"]
    assert query["post_logout_redirect_uri"] == [f"{okta.url}/oauth2callback"]
    assert client.get("/oauth2callback").headers["location"] == f"{okta.url}/"


@pytest.mark.parametrize(
    ("url_suffix", "expected_message"), [("", "multi-tenant"), ("-misspelled", "404 NOT FOUND")]
)
def test_unusable_metadata_url_is_reported(provider, tmp_path, url_suffix, expected_message):
    provider.metadata_overrides = {"issuer": "https://login.microsoftonline.com/{tenantid}/v2.0"}
    login_file = write_login_file(tmp_path, server_metadata_url=provider.metadata_url + url_suffix)
    session_manager = SessionManager(AccessConfig(url="http://127.0.0.1", login_file=login_file))
    apps_by_path = OidcEndpoints(read_login_file(login_file), session_manager).build_apps_by_path()
    response = TestClient(apps_by_path["/auth/login"], follow_redirects=False).get("/auth/login")
    assert response.status_code == 403
    assert expected_message in response.text


def test_anonymous_reader_becomes_approver_and_read_only_again(provider, tmp_path, serve, tab):
    build_store(tmp_path / ".evaldash", [[1, 0]])
    provider.add_user(OKTA_APPROVER)
    login_file = write_login_file(tmp_path, "Okta", server_metadata_url=provider.metadata_url)
    port = browser_driver.find_free_port()
    url = f"http://127.0.0.1:{port}"
    server = serve(tmp_path, "--port", port, "--url", url, "--login", login_file, "--anyone-may-read")
    reader_tab = tab(server).open_page("/import")
    assert "Log in as an approver" in reader_tab.page_text

    submit_login_form(reader_tab.page, OKTA_APPROVER)
    reader_tab.page.locator("input[type=file]").wait_for(state="attached")

    reader_tab.context.new_page().goto(f"{url}/auth/logout")
    reader_tab.page.get_by_text("Log in as an approver").wait_for()
