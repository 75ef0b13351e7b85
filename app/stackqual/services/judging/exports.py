"""A qualification as a file: a Markdown report, or JUnit XML."""

from stackqual.services.context import Context
from stackqual.services.judging.sheets import Sheets
from stackqual.services.reporting.markdown import as_report
from stackqual.services.views.layers import find_qualification, layer_of


def markdown_report(context: Context, qualification: int) -> str:
    with context.database.read() as session:
        layer = layer_of(session, find_qualification(session, qualification))
    public = context.settings.public_url
    url = f"{public.rstrip('/')}/qualifications/{qualification}" if public else None
    return as_report(layer.document, url, superseded=layer.superseded)


def junit_xml(context: Context, qualification: int) -> bytes:
    from stackqual.services.reporting.junit import Itemised, as_junit  # slow to import

    with context.database.read() as session:
        row = find_qualification(session, qualification)
        layer, sheets, items = layer_of(session, row), Sheets(context, session, row), {}
        for gate in layer.document.gates:
            listed = sheets.listed(gate)
            items[gate.name] = Itemised(listed, sheets.of(gate, listed) or {})
    return as_junit(layer.document, items, superseded=layer.superseded)
