"""The HTML documents that the server returns: the app's `index.html` and the login page."""

from html import escape
from http import HTTPStatus
from pathlib import Path
from string import Template

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from evaldash.dashboard.components.url import PAGES
from evaldash.dashboard.server.config import LOGIN_PATH, LOGOUT_PATH, AccessConfig
from evaldash.dashboard.server.streamlit_internals import read_index_html

SERVER_DIRECTORY = Path(__file__).parent
ASSETS_DIRECTORY = SERVER_DIRECTORY.parent / "assets"
LINK_STYLE = "color: inherit; text-decoration: none"
LOGIN_PAGE = Template((SERVER_DIRECTORY / "login_page.html").read_text("utf-8"))


def list_page_paths() -> list[str]:
    """Return the URL path of every page, relative to the base path."""
    return ["/", *(f"/{page}" for page in PAGES)]


def build_document_routes(access_config: AccessConfig) -> list[Route]:
    """Return a route per page that serves Streamlit's `index.html` with our title, styles and scripts."""
    script_paths = [ASSETS_DIRECTORY / "navigation.js"]
    if access_config.login_file:
        script_paths.append(SERVER_DIRECTORY / "session_check.js")
    scripts = "".join(f"<script>{{{path.read_text('utf-8')}}}</script>" for path in script_paths)
    styles = (ASSETS_DIRECTORY / "style.css").read_text("utf-8")

    html = read_index_html()
    html = html.replace("<title>Streamlit</title>", "<title>evaldash</title>")
    html = html.replace("</head>", f"{scripts}</head>")
    html = html.replace("</body>", f"<style>{styles}</style></body>")  # last, to override Streamlit's rules

    async def serve_document(request: Request) -> HTMLResponse:
        return HTMLResponse(html, headers={"Cache-Control": "no-cache"})

    return [Route(access_config.base_path + path, serve_document) for path in list_page_paths()]


def render_session_link(access_config: AccessConfig, *, is_logged_in: bool, tooltip: str = "") -> str:
    """Return an HTML link that logs out if `is_logged_in`, and otherwise logs in. `tooltip` is plain text."""
    label, path = ("Log out", LOGOUT_PATH) if is_logged_in else ("Log in", LOGIN_PATH)
    href = escape(access_config.base_path + path)
    return f'<a href="{href}" title="{escape(tooltip)}" style="{LINK_STYLE}">{label}</a>'


def render_login_page(
    access_config: AccessConfig, message: str, *, is_logged_in: bool = False
) -> HTMLResponse:
    """Return a 403 response that shows the plain text `message` and a link to log in or out."""
    link = render_session_link(access_config, is_logged_in=is_logged_in)
    return HTMLResponse(LOGIN_PAGE.substitute(message=escape(message), link=link), HTTPStatus.FORBIDDEN)
