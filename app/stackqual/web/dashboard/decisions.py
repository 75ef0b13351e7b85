"""The forms for approvals, waivers and own policies."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
