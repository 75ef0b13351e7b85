"""Approvals, waivers and own policies."""

from fastapi import APIRouter

router = APIRouter(tags=["decisions"])
