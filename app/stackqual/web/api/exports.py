"""A qualification as a file."""

from fastapi import Response

from stackqual.services.judging import exports
from stackqual.web.access import QualificationId
from stackqual.web.api import api_router
from stackqual.web.parameters import AppContext

router = api_router("exports", "/qualifications/{id}")

_MARKDOWN, _XML = "text/markdown", "application/xml"


@router.get("/report.md", response_class=Response, responses={200: {"content": {_MARKDOWN: {}}}})
def get_report(context: AppContext, id: QualificationId) -> Response:
    """The report that GitHub gets, uncut."""
    return _file(exports.markdown_report(context, id), _MARKDOWN, f"qualification-{id}.md")


@router.get("/junit.xml", response_class=Response, responses={200: {"content": {_XML: {}}}})
def get_junit(context: AppContext, id: QualificationId) -> Response:
    """A case for the verdict, each gate and each item. Whatever is not known is an error."""
    return _file(exports.junit_xml(context, id), _XML, f"qualification-{id}.xml")


def _file(content: str | bytes, media_type: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type=media_type, headers=headers)
