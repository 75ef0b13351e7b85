"""The blobs that a fleet shares, in a folder and in S3."""

import hashlib
import os
import random
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from stackqual.core.errors import MachineFaultError, OutageError, StackqualError
from stackqual.db import blob_backends, blobs
from stackqual.db.blob_backends import open_blobs
from stackqual_workers.blob_transfer import BlobTransfer
from tests.support.servers import free_port

SOON = timedelta(hours=1)


@pytest.fixture
def in_s3(s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return s3.new_bucket()


@pytest.fixture(params=["folder", "s3"])
def url(request, tmp_path):
    return request.getfixturevalue("in_s3") if request.param == "s3" else str(tmp_path / "shared")


@pytest.fixture
def store(tmp_path):
    def at(home, url=str(tmp_path / "shared"), cache=2**30):
        return open_blobs(tmp_path / home / "blobs", url, cache / 2**30)

    return at


def sha(content):
    return hashlib.sha256(content).hexdigest()


def age(path, seconds=7200):
    os.utime(path, (time.time() - seconds,) * 2)


def test_what_one_home_puts_another_finds_until_it_is_deleted(store, url, tmp_path):
    one, other, now = store("one", url), store("other", url), datetime.now(UTC)
    (file := tmp_path / "large").write_bytes(large := random.Random(1).randbytes(3 << 20))
    log, _, _ = one.put(b"log"), one.put(b""), one.put_file(file)
    for content in (b"log", b"", large):
        assert other.path(sha(content)).read_bytes() == content
    assert sorted(blob.size for blob in other.listing()) == [0, 3, len(large)]
    assert other.find(sha(b"absent")) is other.find("../x") is None

    assert not other.delete(log, now - SOON)
    assert other.delete(log, now + SOON)
    assert not other.find(log)
    assert not one.copy_to(log, file)
    one.put(b"log")  # Its own cache still has it.
    assert other.copy_to(log, file)
    assert file.read_bytes() == b"log"

    one.backend.put(wrong := sha(b"right"), file)
    for _ in range(2):
        with pytest.raises(MachineFaultError, match="damaged"):
            other.find(wrong)


@pytest.mark.parametrize("outage", ["unmounted", "no bucket", "no server"])
def test_an_outage_is_never_taken_for_a_missing_blob(store, in_s3, tmp_path, monkeypatch, outage):
    if outage == "unmounted":
        away = store("one")
        (tmp_path / "shared").rmdir()
    elif outage == "no bucket":
        away = store("one", in_s3.replace("test-", "gone-"))
    else:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        away = store("one", in_s3)
    for ask in (lambda: away.find(sha(b"")), lambda: away.put(b"x"), lambda: list(away.listing())):
        with pytest.raises(OutageError, match="cannot be reached"):
            ask()


@pytest.mark.parametrize("url", ["blobs", "gs://a/b", "s3://", "s3://key:secret@bucket/a"])
def test_a_url_that_cannot_be_shared_is_refused(store, url):
    with pytest.raises(StackqualError, match="STACKQUAL_BLOB_URL") as raised:
        store("one", url)
    assert "secret" not in str(raised.value)


def test_a_put_during_a_deletion_wins_in_a_folder(store, monkeypatch):
    home, time_of = store("one", None), blobs._time
    age(home.path(digest := home.put(b"log")))

    def then_put(status):
        home.put(b"log")
        return time_of(status)

    monkeypatch.setattr(blobs, "_time", then_put)
    assert not home.delete(digest, datetime.now(UTC) - SOON)
    assert home.path(digest).read_bytes() == b"log"


def test_a_put_during_a_deletion_wins_in_a_bucket(store, in_s3, monkeypatch):
    monkeypatch.setattr(blob_backends, "RENEWED_AFTER", -SOON)
    worker, collector = store("one", in_s3), store("other", in_s3)
    digest, uploaded = worker.put(b"log"), threading.Event()
    putting = threading.Thread(target=worker.put, args=[b"log"])
    look, wait = collector.backend._modified_at, worker.backend._wait_for_deletion

    def look_then_let_it_upload(key):
        seen = look(key)
        putting.start()
        assert uploaded.wait(30)
        return seen

    collector.backend._modified_at = look_then_let_it_upload
    worker.backend._wait_for_deletion = lambda digest: (uploaded.set(), wait(digest))
    collector.delete(digest, datetime.now(UTC) + SOON)
    putting.join()
    assert [blob.digest for blob in collector.listing()] == [digest]


def test_the_cache_evicts_the_oldest_that_no_job_uses(store, tmp_path):
    shared, worker = store("one"), store("other", cache=3_500_000)
    digests = [shared.put(bytes([number]) * 1_000_000) for number in range(5)]
    job = BlobTransfer(worker, tmp_path / "job")
    used = job.path(digests[0])
    for number, digest in enumerate(digests):
        age(worker.path(digest), 1000 - number)
    worker.trim()
    assert [worker.place(digest).exists() for digest in digests] == [True, False, False, True, True]
    assert sha(used.read_bytes()) == digests[0]
    assert sha(worker.path(digests[1]).read_bytes()) == digests[1]


def test_a_jobs_blobs_travel_side_by_side_and_before_its_results(store, tmp_path):
    worker, together, reported = store("one"), threading.Barrier(4, timeout=30), []
    contents = [b"%d" % number for number in range(40)]
    for name in ("put", "copy_to"):
        call = getattr(worker.backend, name)
        setattr(worker.backend, name, lambda *a, call=call: (together.wait(), call(*a))[1])
    job, other = BlobTransfer(worker, tmp_path / "job"), store("other")
    with job.in_background():
        for content in contents:
            digest = job.put(content)
            job.once_stored(lambda digest=digest: reported.append(other.path(digest).read_bytes()))
    assert reported == contents
    job.expect(items := [other.put(content + b" item") for content in contents])
    assert [sha(job.path(item).read_bytes()) for item in items] == items
    job.close()


def test_a_result_whose_blob_was_not_stored_is_not_reported(store, tmp_path):
    job, reported = BlobTransfer(store("one"), tmp_path / "job"), []
    (tmp_path / "shared").rmdir()

    def run():
        with job.in_background():
            job.put(b"log")
            job.once_stored(lambda: reported.append("result"))

    with pytest.raises(OutageError):
        run()
    assert not reported
    job.close()
