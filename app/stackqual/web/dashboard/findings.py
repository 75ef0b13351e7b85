"""A pull's findings, and their forms."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
