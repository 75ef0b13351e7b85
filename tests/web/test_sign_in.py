from datetime import timedelta
from urllib.parse import parse_qsl, urljoin, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from pydantic import SecretStr

from stackqual.admin import access
from stackqual.core.reasons import Reason
from stackqual.core.reports import Judgement
from stackqual.core.stack import Outsider
from stackqual.stacks.edits import edits_of
from stackqual.web.sign_in import return_address
from tests.web.site import REPO, judgement, sha

UNAPPROVED = Judgement(
    state="finished",
    verdict="inconclusive",
    reasons=[
        Reason(code="approval_needed", message="Wait.", next_step="Read.", pulls=[f"{REPO}#1"])
    ],
)


def callback(site, login="reviewer", next="/"):
    """Goes to the fake, and gives the address that it sends the browser back to."""
    site.github.browse_as(login)
    there = site.get("/-/sign-in", params={"next": next}).headers["Location"]
    return site.get(there).headers["Location"]


def is_signed_in(site, **options):
    return "Sign out" in site.get("/", **options).text


@pytest.mark.sqlite
def test_signing_in_keeps_neither_githubs_token_nor_the_cookie(hosted):
    back = f"/?repo={REPO}&of=a.b%20c"
    response = hosted.get(callback(hosted, next=back))
    assert (response.status_code, response.headers["Location"]) == (303, back)
    assert is_signed_in(hosted)
    kept = [*hosted.github.tokens, *hosted.client.cookies.values()]
    assert len(kept) == 3
    stored = b"".join(path.read_bytes() for path in hosted.context.settings.home.glob("*.db*"))
    assert b"reviewer" in stored
    assert not any(secret.encode() in stored for secret in kept)


def test_a_callback_works_only_in_the_browser_that_began_it(hosted):
    anothers = callback(hosted)
    hosted.client.cookies.clear()
    assert "another browser" in hosted.get(anothers).text
    own = dict(parse_qsl(urlsplit(callback(hosted)).query))
    assert "another browser" in hosted.get(anothers).text
    # With this browser's state, the other's code still fails, by PKCE.
    swapped = dict(parse_qsl(urlsplit(anothers).query)) | {"state": own["state"]}
    assert "incorrect or expired" in hosted.get("/-/sign-in/callback", params=swapped).text
    assert not is_signed_in(hosted)


def test_a_sign_in_that_fails_says_why(hosted):
    assert "declined" in hosted.get(callback(hosted, None)).text
    hosted.github.down = True
    assert hosted.get(callback(hosted)).status_code == 503
    hosted.context.settings.github_client_secret = SecretStr("wrong")
    assert "incorrect_client_credentials" in hosted.get(callback(hosted)).text
    assert not is_signed_in(hosted)


@given(st.lists(st.sampled_from(["/", "\\", "\t", "\n", " ", "a.test", "http:", "@", "?", "é"])))
def test_the_return_address_stays_on_the_site(parts):
    as_a_browser_reads_it = return_address("".join(parts)).replace("\\", "/")
    assert urlsplit(urljoin("https://here.test/", as_a_browser_reads_it)).netloc == "here.test"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookies_flags(hosted, scheme):
    hosted.context.settings.public_url = f"{scheme}://stackqual.test"
    for path in ("/-/sign-in", access.operator_link(hosted.context, "")):
        cookie = hosted.get(path).headers["Set-Cookie"]
        assert {"HttpOnly", "SameSite=lax", "Path=/"} <= set(cookie.split("; "))
        assert ("; Secure" in cookie) == cookie.startswith("__Host-") == (scheme == "https")


def test_signing_out_ends_the_session_on_the_server(hosted):
    headers = hosted.session("reviewer")
    assert is_signed_in(hosted, headers=headers)
    hosted.post("/-/sign-out", headers=headers)
    assert not is_signed_in(hosted, headers=headers)


def test_the_operators_link_expires_and_is_no_cookie(site, monkeypatch):
    code = access.operator_link(site.context, "").partition("=")[2]
    assert not is_signed_in(site, headers={"Cookie": f"stackqual_session={code}"})
    monkeypatch.setattr(access, "SESSION_LIFETIME", timedelta())
    assert site.get(access.operator_link(site.context, "")).status_code == 403
    assert "not set up here" in site.get("/-/sign-in").text


def test_buttons_are_shown_to_those_who_may_press_them(hosted):
    hosted.qualify(1, UNAPPROVED)
    hosted.qualify(2, UNAPPROVED, on=[1])

    def buttons(number, headers):
        page = hosted.get(f"/{REPO}/pull/{number}", headers=headers).text
        return [label for label in ("Approve the run", "Rerun") if f">{label}<" in page]

    assert buttons(1, {}) == buttons(1, hosted.session("reader")) == []
    assert buttons(1, hosted.session("reviewer")) == ["Approve the run", "Rerun"]
    assert buttons(2, hosted.session("reviewer")) == ["Rerun"]


@pytest.mark.parametrize("sandboxed", [True, False, None])
def test_the_page_says_who_approved_and_if_there_was_no_sandbox(site, sandboxed):
    outsider = Outsider(pull=f"{REPO}#1", head=sha(1), author="stranger", approved_by="ada")
    site.qualify(1, judgement().model_copy(update={"sandboxed": sandboxed}), outsiders=[outsider])
    page = site.get(f"/{REPO}/pull/1").text
    assert "#1 is from stranger, who lacks write access. ada approved" in page
    assert ("Not sandboxed" in page) == (sandboxed is False)


def test_a_reviewer_signs_in_and_approves_only_the_head_that_they_saw(hosted, page):
    hosted.qualify(1, UNAPPROVED)
    hosted.make_private()
    hosted.github.browse_as("reviewer")
    address, blocked = f"{hosted.url}/{REPO}/pull/1", []
    page.on("console", lambda said: "Security Policy" in said.text and blocked.append(said.text))
    page.goto(address)
    expect(page.get_by_role("heading")).to_have_text("Not found")
    page.get_by_role("link", name="Sign in with GitHub").click()
    expect(page.get_by_role("banner")).to_contain_text("Signed in as reviewer")
    assert (page.url, page.evaluate("document.cookie")) == (address, "")
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    approve = page.get_by_role("button", name="Approve the run")
    page.wait_for_load_state()
    hosted.qualify(1, UNAPPROVED, head="pushed")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(approve).to_be_disabled(timeout=60_000)
    page.reload()
    approve.click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("it is queued")
    [approval] = edits_of(hosted.context, REPO, 1).run_approvals
    assert (approval.head, approval.by) == (sha("pushed"), "reviewer")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("link", name="Sign in with GitHub")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text(REPO)
    assert blocked == []
