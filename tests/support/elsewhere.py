"""A pull in a second repository."""

from stackqual.qualifications.refresh import refresh


def announce_elsewhere(desk, project, name, number):
    own, desk.project = desk.project, project
    payload = desk.payload(number)
    payload["repository"] = payload["pull_request"]["head"]["repo"] = {"full_name": name}
    desk.deliver(payload)
    refresh(desk.context)
    desk.project = own
