"""Findings and their replies."""

from fastapi import APIRouter

router = APIRouter(tags=["findings"])
