"""Workers and the queue."""

from fastapi import APIRouter

router = APIRouter(tags=["workers"])
