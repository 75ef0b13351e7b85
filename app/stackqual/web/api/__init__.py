"""The REST API. `web.access` says who may use each route."""

from fastapi import APIRouter

from stackqual.web.api import audit, edits, pulls, qualifications, repositories
from stackqual.web.errors import DOCUMENTED

router = APIRouter(prefix="/api/v1", responses=DOCUMENTED)
router.include_router(repositories.router)
router.include_router(pulls.router)
router.include_router(edits.router)
router.include_router(qualifications.router)
router.include_router(audit.router)
