"""One item of a gate, and all of them as CSV."""

from fastapi import APIRouter

router = APIRouter(tags=["items"])
