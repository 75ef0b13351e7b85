"""A store that is reached over TLS has to prove who it is."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
import trustme

from stackqual.admin.deployment import broker_url, broker_warning, check_broker
from stackqual.context import TaskName
from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.db.blob_backends import BucketBackend
from stackqual.db.database import Database
from stackqual.settings import Settings
from stackqual_workers.tasks import create_app
from tests.support.programs import program
from tests.support.servers import S3, Postgres, Redis

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def certify(folder):
    """A certificate for 127.0.0.1 and not for localhost, from an authority of its own."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(own := folder / "server.pem")
    own.chmod(0o600)
    return str(own)


class TlsRedis(Redis):
    def spawn(self):
        own = certify(self.folder)
        options = ["--bind", "127.0.0.1", "--port", "0", "--tls-port", str(self.port)]
        options += ["--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"]
        command = [program("redis-server", "redis-server"), *options]
        return subprocess.Popen(command, cwd=self.folder, **QUIET)

    def settings(self, host, options=""):
        options = options.format(ca=self.folder / "ca.pem")
        return Settings(broker_url=f"rediss://{host}:{self.port}/0{options}")


class TlsPostgres(Postgres):
    def prepare(self):
        super().prepare()
        own = certify(self.folder)
        if os.geteuid() == 0:
            shutil.chown(own, "nobody")
        settings = f"ssl = on\nssl_cert_file = '{own}'\nssl_key_file = '{own}'\n"
        (self.folder / "data/postgresql.auto.conf").write_text(settings)


class TlsS3(S3):
    def spawn(self):
        own = certify(self.folder)
        options = ["-H", "127.0.0.1", "-p", str(self.port), "-c", own, "-k", own]
        return subprocess.Popen([sys.executable, "-m", "moto.server", *options], **QUIET)


@pytest.fixture(scope="module")
def redis():
    with TlsRedis() as server:
        yield server


def wake(settings):
    """Not through Kombu's pool, which would lend a connection with an earlier test's options."""
    with create_app(broker_url(settings), "test") as app, app.connection_for_write() as line:
        app.send_task(TaskName.WORK.value, ignore_result=True, connection=line)


@pytest.mark.parametrize(
    ("host", "options"),
    [
        ("127.0.0.1", ""),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_OPTIONAL"),
        ("localhost", "?ssl_ca_certs={ca}"),
    ],
)
def test_redis_with_an_unknown_authority_or_another_name_is_refused(redis, host, options):
    settings = redis.settings(host, options)
    with pytest.raises(MachineFaultError, match=r"certificate verify failed.*ssl_ca_certs=FILE"):
        check_broker(settings)
    with pytest.raises(Exception, match="certificate verify failed"):
        wake(settings)


@pytest.mark.parametrize("options", ["?ssl_ca_certs={ca}", "?ssl_cert_reqs=CERT_REQUIRED", ""])
def test_redis_is_trusted_through_a_private_authority(redis, options, monkeypatch):
    if "{ca}" not in options:
        monkeypatch.setenv("SSL_CERT_FILE", str(redis.folder / "ca.pem"))
    wake(settings := redis.settings("127.0.0.1", options))
    assert (check_broker(settings), broker_warning(settings)) == ("Redis answers.", None)


def test_a_url_that_turns_the_check_off_works_with_a_warning(redis):
    wake(settings := redis.settings("localhost", "?ssl_cert_reqs=CERT_NONE"))
    assert check_broker(settings) == "Redis answers."
    assert "can pose as it" in broker_warning(settings)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("rediss://:secret@127.0.0.1/0?ssl_ca_certs=/no/such.pem", "which is not a file"),
        ("rediss://:secret@127.0.0.1/0?ssl_cert_reqs=requried", "unknown ssl_cert_reqs"),
        ("redis://:secret@127.0.0.1/0?ssl_cert_reqs=required", "must start with rediss://"),
    ],
)
def test_a_mistaken_option_is_named_without_the_password(url, cause):
    with pytest.raises(StackqualError, match=cause) as raised:
        broker_url(Settings(broker_url=url))
    assert "secret" not in str(raised.value)


def test_postgres_that_must_use_tls_is_verified():
    with TlsPostgres() as server:
        url = f"{server.url('postgres')}?sslmode=require"
        trusting = f"{url}&sslrootcert={server.folder}/ca.pem"
        for refused in (url, trusting.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1"):
            with pytest.raises(StackqualError, match=r"certificate.*sslrootcert=FILE"):
                Database(refused)
        with closing(Database(trusting)) as database:
            assert database.found is None


def test_a_bucket_is_verified(monkeypatch):
    with TlsS3() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value.replace("http:", "https:"))
        with pytest.raises(MachineFaultError, match=r"(?i)ssl|certificate"):
            BucketBackend("absent", "").check()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(server.folder / "ca.pem"))
        with pytest.raises(MachineFaultError, match="does not exist"):
            BucketBackend("absent", "").check()
