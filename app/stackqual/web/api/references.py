"""Integration references and snapshots."""

from fastapi import APIRouter

router = APIRouter(tags=["references"])
