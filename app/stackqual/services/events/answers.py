"""What stackqual says to a command: a reaction, and for a mistake one reply."""

from typing import TYPE_CHECKING

from stackqual.services.context import Context
from stackqual.store.tables.intake import CommandRow

if TYPE_CHECKING:
    from stackqual.github.client import GitHub

_LONGEST = 600


def answer(context: Context, github: "GitHub", repo: str, command: CommandRow) -> None:
    """Doing so twice shows no more than doing so once."""
    if command.outcome == "mistaken":
        _reply(context, github, repo, command)
    reaction = {"content": "+1" if command.outcome == "obeyed" else "confused"}
    github.post(repo, f"issues/comments/{command.comment_id}/reactions", reaction)


def _reply(context: Context, github: "GitHub", repo: str, command: CommandRow) -> None:
    path, mark = f"issues/{command.number}/comments", f"<!-- answers {command.comment_id} -->"
    if command.replying:
        login = github.login().lower()
        for sent in github.pages(repo, path):
            ours = (sent.get("user") or {}).get("login", "").lower() == login
            if ours and (sent.get("body") or "").startswith(mark):
                return
    with context.database.write() as session:
        session.get_one(CommandRow, command.id).replying = True
    # One indented line is code whatever it holds: no mention, link or markup.
    text = " ".join((command.reason or "").split())[:_LONGEST]
    github.post(repo, path, {"body": f"{mark}\nA command was not carried out:\n\n    {text}\n"})
