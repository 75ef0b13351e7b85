"""Blobs in S3. The endpoint and the credentials are found as AWS's own tools find them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from stackqual.domain.errors import MachineFaultError
from stackqual.store.blobs import DIGEST, StoredBlob
from stackqual.store.shelves import reaching

RENEWED_AFTER = timedelta(minutes=30)
"""Only an upload changes an object's time, so a younger one is left as it is."""
_LONGEST_DELETION = timedelta(minutes=2)
_CLIENT = {
    "connect_timeout": 5,
    "read_timeout": 30,
    "retries": {"total_max_attempts": 1},
    "max_pool_connections": 32,
}


class BucketShelf:
    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket, self._prefix = bucket, f"{prefix}/" if prefix else ""

    def keep(self, digest: str, path: Path) -> None:
        with self._asking():
            age = self._age(key := self._key(digest))
            if age is not None and age < RENEWED_AFTER:
                return
            self._files.put_file(str(path), f"{self._bucket}/{key}")
            if age is not None:
                # A deletion that looked at the old time may still take the new copy.
                self._wait_for_deletion(digest)
                if self._age(key) is None:
                    self._files.put_file(str(path), f"{self._bucket}/{key}")

    def copy_to(self, digest: str, path: Path) -> bool:
        with self._asking():
            try:
                self._files.get_file(f"{self._bucket}/{self._key(digest)}", str(path))
            except FileNotFoundError:
                self._page(MaxKeys=1)  # A missing bucket is told in the same words.
                return False
        return True

    def check(self) -> None:
        with self._asking():
            self._page(MaxKeys=1)

    def listing(self) -> Iterator[StoredBlob]:
        for found in self._objects():
            digest = found["Key"].removeprefix(self._prefix).replace("/", "")
            if DIGEST.fullmatch(digest) and found["Key"] == self._key(digest):
                yield StoredBlob(digest, found["Size"], found["LastModified"])

    def delete(self, digest: str, unless_put_since: datetime) -> bool:
        """S3 cannot delete on condition of a time, so ``keep`` is warned by a notice."""
        with self._asking():
            self._call("put_object", Key=self._notice(digest))
            put_at = self._time(key := self._key(digest))
            if is_old := put_at is not None and put_at < unless_put_since:
                self._call("delete_object", Key=key)
            self._call("delete_object", Key=self._notice(digest))
        return is_old

    def clear_partial(self, before: datetime) -> None:
        for found in self._objects(Prefix=self._notice("")):
            if found["LastModified"] < before:
                with self._asking():
                    self._call("delete_object", Key=found["Key"])

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def _wait_for_deletion(self, digest: str) -> None:
        while (age := self._age(self._notice(digest))) is not None and age < _LONGEST_DELETION:
            time.sleep(0.1)

    def _key(self, digest: str) -> str:
        return f"{self._prefix}{digest[:2]}/{digest[2:]}"

    def _notice(self, digest: str) -> str:
        return f"{self._prefix}deleting/{digest}"

    def _time(self, key: str) -> datetime | None:
        try:
            put_at: datetime = self._call("head_object", Key=key)["LastModified"]
        except FileNotFoundError:
            return None
        return put_at

    def _age(self, key: str) -> timedelta | None:
        put_at = self._time(key)
        return None if put_at is None else datetime.now(UTC) - put_at

    def _objects(self, **options: str) -> Iterator[dict[str, Any]]:
        while True:
            with self._asking():
                page = self._page(**options)
            yield from page.get("Contents", ())
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _page(self, **options: object) -> Any:
        return self._call("list_objects_v2", **{"Prefix": self._prefix, **options})

    def _call(self, method: str, **options: object) -> Any:
        return self._files.call_s3(method, Bucket=self._bucket, **options)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        _ = self._files
        with reaching(self, Exception):  # Three libraries' errors come through, with no one base.
            yield

    @cached_property
    def _files(self) -> Any:
        import fsspec  # type: ignore[import-untyped]

        try:
            files = fsspec.filesystem(
                "s3", config_kwargs=_CLIENT, use_listings_cache=False, skip_instance_cache=True
            )
        except ImportError as error:
            raise MachineFaultError("blobs in S3 need s3fs; install it with pip") from error
        files.retries = 2  # Whoever asked waits out an outage, and can be cancelled meanwhile.
        return files
