"""A qualification as Markdown or JUnit XML."""

from fastapi import APIRouter

router = APIRouter(tags=["exports"])
