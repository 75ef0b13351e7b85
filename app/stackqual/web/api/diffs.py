"""Own changes, commits and interdiffs."""

from fastapi import APIRouter

router = APIRouter(tags=["diffs"])
