"""What an author is told about submodules and Git LFS files that a checkout would lack."""

from collections.abc import Mapping, Sequence

from stackqual.domain.reasons import Code, Reason
from stackqual.domain.sources import shown
from stackqual.domain.wording import listed
from stackqual.git.program import without_credentials

_SKIPPING = "If no gate needs it, list it in the policy's skip_checkout."
_LONGEST = 400


def no_submodule(path: str, commit: str, why: str, refused: str | None, in_target: bool) -> Reason:
    """``refused`` is a URL that was not tried, because only the pull names it."""
    causes = [_text(why)] if why else []
    step = f"Push that commit, or give stackqual access to it, and run again. {_SKIPPING}"
    if refused:
        causes.append(f"its URL, {_text(refused)}, was not tried, as the target does not name it")
        step = (
            "If you trust that URL, first merge a pull that only puts it in .gitmodules. For "
            "`stackqual check`, it is enough to run `git submodule update --init --recursive`."
        )
    return Reason(
        code=Code.INCOMPLETE,
        message=f"{_whose(in_target)} submodule {_text(path)} cannot be checked out at "
        f"{commit[:12]}: {'; '.join(causes) or '.gitmodules gives it no URL that can be used'}.",
        next_step=step,
        commits=(commit,),
        files=(shown(path),),
    )


def no_lfs_content(paths: Sequence[str], why: str, in_target: bool) -> Reason:
    names = [shown(path) for path in paths]
    return Reason(
        code=Code.INCOMPLETE,
        message=f"{_whose(in_target)} Git LFS content for {listed(names, 3)} cannot be had: "
        f"{_text(why) or 'no LFS store on this machine has it'}.",
        next_step="Upload it with `git lfs push --all origin`, or get it into your clone with "
        f"`git lfs fetch --all`, and run again. {_SKIPPING}",
        files=tuple(names[:100]),
    )


def unreadable(folder: str, why: str, in_target: bool) -> Reason:
    where = f" in {_text(folder)}" if folder else ""
    return Reason(
        code=Code.INCOMPLETE,
        message=f"{_whose(in_target)} submodules and Git LFS files{where} cannot be checked out: "
        f"{_text(why)}.",
        next_step="Correct that, and run again.",
    )


def too_many(most: int, deepest: int) -> Reason:
    return Reason(
        code=Code.INCOMPLETE,
        message=f"The tree has more than {most:,} submodules, or nests them over {deepest} deep.",
        next_step="List those that no gate needs in the policy's skip_checkout.",
    )


def unseen(paths: Sequence[str]) -> Reason:
    return Reason(
        code=Code.INCOMPLETE,
        message=f"No gate sees the change to submodule {listed(paths, 5)}, which git does not "
        "check out.",
        next_step=f"Give it an entry in .gitmodules without `update = none`. {_SKIPPING}",
        files=tuple(paths[:100]),
    )


def unconfirmed(urls: Mapping[str, str]) -> Reason:
    named = [f"{_text(path)} ({_text(url) or 'none'})" for path, url in urls.items()]
    return Reason(
        code=Code.ASSUMED,
        message=f"The stack gives a new URL to submodule {listed(named, 3)}. The files were taken "
        "from elsewhere, and that URL is assumed to have the same commit.",
        next_step="Review the URL by eye: every checkout will use it once this is merged.",
        files=tuple(map(shown, urls))[:100],
    )


def _whose(in_target: bool) -> str:
    return "The target's" if in_target else "The"


def _text(text: str) -> str:
    safe = shown(without_credentials(text))
    return safe if len(safe) <= _LONGEST else f"{safe[:_LONGEST]}..."
