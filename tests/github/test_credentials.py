"""Settings become an address and a token, or an error that names the setting."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from stackqual.core.errors import GitHubError, StackqualError
from stackqual.github.client import GitHub, read_credentials
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings, api_url
from tests.support.github.accounts import app_key
from tests.support.github.fake import Clock
from tests.support.project import NAME


@pytest.mark.parametrize(
    ("web", "api", "expected"),
    [
        ("https://github.com", None, "https://api.github.com"),
        (" HTTPS://www.GitHub.com:443/\n", None, "https://api.github.com"),
        ("https://acme.ghe.com/", None, "https://api.acme.ghe.com"),
        ("https://git.acme.test:8443", None, "https://git.acme.test:8443/api/v3"),
        ("https://notghe.com", None, "https://notghe.com/api/v3"),
        ("https://git.acme.test", "https://api.acme.test/v3/", "https://api.acme.test/v3"),
    ],
)
def test_the_api_address(web, api, expected):
    assert api_url(Settings(github_url=web, github_api_url=api)) == expected


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"app_id": "1"}, "also needs STACKQUAL_GITHUB_PRIVATE_KEY_FILE"),
        ({"private_key_file": "key.pem"}, "also needs STACKQUAL_GITHUB_APP_ID"),
        ({"token": "hush", "app_id": "1"}, "TOKEN and STACKQUAL_GITHUB_APP_ID are both set"),
        ({"token": "Bearer hush"}, "STACKQUAL_GITHUB_TOKEN must be"),
        ({"token": "hush\nhush"}, "STACKQUAL_GITHUB_TOKEN must be"),
        ({"app_id": "hush", "private_key_file": "key.pem"}, "STACKQUAL_GITHUB_APP_ID must be"),
        ({"app_id": "1", "private_key_file": "hush"}, "KEY_FILE cannot be read: No such file"),
        ({"app_id": "1", "private_key_file": "-BEGIN RSA PRIVATE KEY-\nhush"}, "not the key"),
        ({"app_id": "1", "private_key_file": __file__}, "not an unencrypted RSA private key"),
        ({"token": "t", "url": "git.acme.test"}, "STACKQUAL_GITHUB_URL must be"),
        ({"token": "t", "url": "https://me:hush@git.acme.test"}, "STACKQUAL_GITHUB_URL must be"),
        ({"token": "t", "url": "https://git.acme.test/api/v3"}, "set it to https://git.acme.test."),
        ({"token": "t", "api_url": "https://h:hush"}, "STACKQUAL_GITHUB_API_URL must be"),
    ],
)
def test_wrong_settings_are_named_and_not_shown(tmp_path, given, said):
    given = {"url": "https://git.acme.test"} | given
    with pytest.raises(StackqualError, match=said) as raised:
        ServiceContext(
            Settings(home=tmp_path, **{f"github_{name}": v for name, v in given.items()})
        )
    assert "hush" not in str(raised.value)


def test_key_files_as_people_save_them(tmp_path):
    def read(content):
        (path := tmp_path / "key.pem").write_bytes(content)
        return read_credentials(Settings(github_app_id=" 12\n", github_private_key_file=path))

    def saved(key, encryption):
        return key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, encryption)

    clean = saved(app_key(), pem.NoEncryption())
    found = read(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n") + b"\r\n")
    assert (found.app_id, found.key.public_key()) == ("12", app_key().public_key())
    for other in (
        saved(app_key(), pem.BestAvailableEncryption(b"word")),
        saved(ec.generate_private_key(ec.SECP256R1()), pem.NoEncryption()),
    ):
        with pytest.raises(StackqualError, match="unencrypted RSA"):
            read(other)


def test_a_token_is_shared_and_renewed_before_it_expires(github, client):
    with ThreadPoolExecutor(4) as pool:
        assert {one["full_name"] for one in pool.map(client.get, [NAME] * 8)} == {NAME}
    github.clock.sleep(45 * 60)
    client.get(NAME)
    assert len(github.asked("POST", "access_tokens")) == 1
    github.clock.sleep(10 * 60)
    client.get(NAME)
    assert len(github.asked("POST", "access_tokens")) == 2
    assert 401 not in {request.status for request in github.requests}


def test_a_token_that_ends_early_is_replaced_and_the_post_made_once(github, client):
    github.open(1, {"a": "1"})
    client.get(NAME)
    github.expire_tokens()
    github.installation += 1  # As when the App is removed and installed again.
    client.post(NAME, "issues/1/comments", {"body": "Hello"})
    assert len(github.comments) == 1

    github.fail(401, "GET", "pulls", times=9)
    with pytest.raises(GitHubError, match="401"):
        client.get(NAME, "pulls")
    assert len(github.asked("GET", "pulls")) == 2


def test_an_app_that_is_not_installed_is_no_missing_pull(github, client):
    github.installation = None
    with pytest.raises(GitHubError, match=f"not installed on {NAME}") as raised:
        client.find(NAME, "pulls/1")
    assert raised.value.status == 401


def test_clocks_that_differ(github):
    ours = Clock()
    with closing(GitHub(github.settings, ours)) as client:
        for ours.ahead in (-50, 50):
            assert client.app.login()
        ours.ahead = 900
        with pytest.raises(GitHubError, match="this machine's clock"):
            client.get(NAME)


def test_an_error_does_not_repeat_the_token(github, client, caplog):
    caplog.set_level("DEBUG")
    token = client.token(NAME)
    github.fail(400, message=f"A proxy did not like 'Bearer {token}'")
    with pytest.raises(GitHubError, match="A proxy did not like") as raised:
        client.get(NAME)
    assert token not in f"{raised.value}{caplog.text}{client.app.grant(NAME)}"
