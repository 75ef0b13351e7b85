"""Workers and the queue."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
