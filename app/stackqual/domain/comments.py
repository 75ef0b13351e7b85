"""Which comments may declare a prerequisite: those of the pull's author and of configured bots."""

from collections.abc import Collection, Iterable

from stackqual.domain.pulls import Comment, Pull


def bare_login(login: str) -> str:
    """``gh`` prints the bot ``name[bot]`` as ``name`` on a comment and ``app/name`` on a pull."""
    return login.lower().removeprefix("app/").removesuffix("[bot]")


def with_comments(pull: Pull, comments: Iterable[Comment], bots: Collection[str]) -> Pull:
    """The pull with those of the comments that count."""
    # A person may hold a bot's name, so `name[bot]` never admits `name`. The reverse is safe.
    trusted = {bot.lower() + suffix for bot in bots for suffix in ("", "[bot]")}
    counted = []
    for comment in comments:
        login = comment.author.lower()
        # Deleted accounts all have an empty login, and are not one author.
        if login in trusted or (login and login == pull.author.lower()):
            counted.append(comment.model_copy(update={"trusted": login in trusted}))
    return pull.model_copy(update={"comments": tuple(counted)})
