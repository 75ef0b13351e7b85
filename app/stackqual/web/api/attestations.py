"""Results that labs post."""

from fastapi import APIRouter

router = APIRouter(tags=["attestations"])
