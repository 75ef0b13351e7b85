"""Read-only git over HTTP."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
