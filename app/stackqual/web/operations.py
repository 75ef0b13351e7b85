"""For whoever runs the service: is it up, and how is it doing?"""

from typing import Literal

from fastapi import APIRouter

from stackqual.domain.records import Record

router = APIRouter(tags=["operations"])


class Health(Record):
    status: Literal["ok"]


@router.get("/healthz")
def get_health() -> Health:
    return Health(status="ok")
