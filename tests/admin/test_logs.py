"""A service's log holds its events, in either format, and no secret."""

import json
import subprocess
import sys

import pytest

from stackqual.logs import without_secrets
from tests.support.project import environment, wait_for
from tests.support.service import Service

_BREAKS = """
import logging, threading
from stackqual.logs import set_up_logging
from stackqual.settings import Settings

set_up_logging(settings := Settings())
def run():
    secrets = settings.database_url.get_secret_value(), settings.webhook_secret.get_secret_value()
    raise ValueError(*secrets, "/".join(["pass", "word-1"]))
(thread := threading.Thread(target=run)).start()
thread.join()
logging.getLogger("stackqual.any").info("%s", "one\\ntwo \\x1b[2J \\ud800", extra={"pull": 7})
logging.getLogger("library").info("chatter")
"""


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_a_traceback_holds_no_secret_and_a_message_stays_one_record(log_format, tmp_path):
    env = environment(
        tmp_path,
        STACKQUAL_LOG_FORMAT=log_format,
        STACKQUAL_DATABASE_URL="postgresql://service:pass%2Fword-1@database/stackqual",
        STACKQUAL_WEBHOOK_SECRET="open sesame",
    )
    said = subprocess.run([sys.executable, "-c", _BREAKS], env=env, capture_output=True, text=True)
    assert "ValueError: ('postgresql://[hidden]@database/stackqual', '[hidden]'" in said.stderr
    assert not any(text in said.stderr for text in ("word-1", "sesame", "\x1b", "chatter"))
    records = [line for line in said.stderr.splitlines() if not line.startswith(" ")]
    assert len(records) == 2
    if log_format == "json":
        event = json.loads(records[1])
        assert list(event) == ["time", "level", "logger", "message", "pull"]
        assert (event["level"], event["message"]) == ("INFO", "one\ntwo \x1b[2J \ud800")


@pytest.mark.parametrize(
    "text",
    [
        "redis://:SECRET@broker:6379/0",
        "https://x-access-token:SE@CRET@github.example/acme/widgets.git",
        "http://127.0.0.1:8000/-/operator?code=SECRET",
        "sq_SECRETSECRETSECRETSECRET",
        "ghs_SECRETSECRETSECRET",
        "host=database password=SECRET user=service",
        "{'Authorization': 'Bearer SECRET'}",
        "[(b'authorization', b'token SECRET')]",
        "https://store.example/blob?X-Amz-Signature=SECRET",
        "-----BEGIN RSA PRIVATE KEY-----\nSECRET\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_known_by_their_shape(text):
    hidden = without_secrets(f"before {text} after")
    assert "CRET" not in hidden
    assert hidden.startswith("before ")
    assert hidden.endswith(" after")


def test_the_examples_in_messages_stay():
    text = "postgresql://USER:PASSWORD@HOST/DATABASE, redis://:PASSWORD@HOST, ssh://git@host/x"
    assert without_secrets(text) == text


def test_serve_writes_only_json(project):
    project.start()
    project.pull(1, {"notes": "new"})
    project.env["STACKQUAL_LOG_FORMAT"] = "json"
    with Service(project) as service:
        service.announce(1)
        service.verdict(1)
        wait_for(lambda: "acme/widgets#1" in service.log.read_text(), 10)
    events = [json.loads(line) for line in service.log.read_text().splitlines()]
    assert all({"time", "level", "logger", "message"} <= event.keys() for event in events)
    assert "code=" not in service.log.read_text().replace("code=[hidden]", "")
