"""Observations, and the blobs that they name."""

import pytest

from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Observation, Status
from stackqual.db import qualifications
from stackqual.db.blobs import BlobStore


def test_attempts_whose_numbers_were_taken_are_all_kept(tmp_path, connect):
    runs = [Observation(Status.OK, message=str(number)) for number in range(3)]
    with connect(tmp_path / "db").write() as session:
        qualifications.append_observations(session, "aa", [("bb", 1, runs[0])])
        qualifications.append_observations(session, "aa", [("bb", 1, runs[1]), ("bb", 2, runs[2])])
        assert qualifications.observations(session, "aa") == {"bb": dict(enumerate(runs, 1))}


def test_a_blob_that_a_power_cut_emptied_is_missing_until_it_is_put_again(tmp_path):
    """A shell runs an empty program with success."""
    blobs = BlobStore(tmp_path)
    place = blobs.place(digest := blobs.put(b"exit 1"))
    place.unlink()
    place.touch()
    with pytest.raises(MachineFaultError, match="is missing"):
        blobs.path(digest)
    assert blobs.path(blobs.put(b"exit 1")).read_bytes() == b"exit 1"
    assert blobs.path(blobs.put(b"")).read_bytes() == b""
