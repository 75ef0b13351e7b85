"""References, comparisons with them, and their forms."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
