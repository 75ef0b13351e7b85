"""Reads the prerequisites that a pull declares in its description and comments."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from stackqual.core.markup import REF, Block, PullReference, Symbols, blocks, may_name_a_pull
from stackqual.core.pulls import MOST_PULLS, Comment, Pull, pull_name
from stackqual.core.records import Record
from stackqual.core.stack import Source
from stackqual.core.text import cut, split_name
from stackqual.stacks.declarations.lists import SectionReader, in_stack_list, in_written_order
from stackqual.stacks.declarations.mentions import (
    HINT,
    LONGEST_QUOTE,
    Certainty,
    Mention,
    range_end,
)
from stackqual.stacks.declarations.prose import in_prose


class Declaration(Record):
    """A prerequisite that a pull's text names."""

    pull: str
    source: Source
    commit: str | None = None
    """The commit that the text pins the pull to, perhaps abbreviated."""
    quote: str = ""
    """The line that declares it, cut to 200 characters."""
    host: str | None = None
    """The host of the URL that named the pull, if a URL did."""
    in_range: bool = False
    """Whether only the inside of a range names it. The number may then be an issue's."""


@dataclass(frozen=True)
class _Statement:
    """One thing that a description or comment says about a dependency."""

    reference: PullReference | None
    """None if the text names no pull."""
    quote: str
    in_stack_list: bool
    certainty: Certainty = Certainty.CERTAIN
    """Used only if the text names no pull."""
    in_range: bool = False
    """Whether the pull is not written out, but lies between the two ends of a range."""
    too_many: bool = False
    """Whether this is a range of more pulls than a stack may have."""
    is_member_only: bool = False
    """See ``Mention.is_member_only``."""


def declared_by(pull: Pull) -> tuple[Declaration, ...]:
    """The pull's declarations in written order.

    A prerequisite repeats only with a different pin.
    """
    if pull.number is None:
        # A local branch has no description. `Clone` writes a line for each other branch that it
        # merged.
        lines = re.finditer(r"^Depends on (\S+)$", pull.body, re.M)
        return tuple(
            Declaration(pull=line[1], source="base_branch", quote=line[0][:200]) for line in lines
        )
    found: dict[tuple[str, str | None], Declaration] = {}
    for statement, source in _statements(pull, may_name_a_pull):
        if (named := statement.reference) and not statement.is_member_only:
            key = named.pull.lower(), named.commit
            if key not in found or (found[key].in_range and not statement.in_range):
                found[key] = Declaration(
                    pull=named.pull,
                    source=source,
                    commit=named.commit,
                    quote=statement.quote,
                    host=named.host,
                    in_range=statement.in_range,
                )
    return tuple(found.values())


def unresolved_mentions(pull: Pull, least: Certainty = Certainty.POSSIBLE) -> tuple[str, ...]:
    """The quotes that declare a dependency without saying which pull it is on."""
    unnamed = (
        statement for statement, _ in _statements(pull, HINT.search) if not statement.reference
    )
    return tuple(
        dict.fromkeys(statement.quote for statement in unnamed if statement.certainty >= least)
    )


def listed_with(pull: Pull) -> tuple[str, ...]:
    """Every pull in this pull's stack lists, including the pull itself."""
    members = (
        statement.reference
        for statement, _ in _statements(pull, may_name_a_pull)
        if statement.is_member_only
    )
    return tuple(dict.fromkeys(member.pull for member in members if member))[:MOST_PULLS]


def overlong_range(pull: Pull) -> str | None:
    """The quote of a range that was not read because it has more pulls than a stack may have."""
    statements = _statements(pull, may_name_a_pull)
    return next((statement.quote for statement, _ in statements if statement.too_many), None)


def bare_login(login: str) -> str:
    """A login without the marks of a bot.

    ``gh`` prints the bot ``name[bot]`` as ``name`` on a comment, and as ``app/name`` on a pull.
    """
    return login.lower().removeprefix("app/").removesuffix("[bot]")


def with_comments(pull: Pull, comments: Iterable[Comment], bots: Collection[str]) -> Pull:
    """The pull with the comments that may declare prerequisites: its author's and the bots'."""
    # A person can register a bot's name, so configuring `name[bot]` must not trust `name`.
    # Configuring `name` can safely trust `name[bot]`.
    trusted = {bot.lower() + suffix for bot in bots for suffix in ("", "[bot]")}
    counted = []
    for comment in comments:
        login = comment.author.lower()
        # Deleted accounts all have an empty login, but are not the same author.
        if login in trusted or (login and login == pull.author.lower()):
            counted.append(comment.model_copy(update={"trusted": login in trusted}))
    return pull.model_copy(update={"comments": tuple(counted)})


def _statements(
    pull: Pull, worth_parsing: Callable[[str], object]
) -> Iterator[tuple[_Statement, Source]]:
    """Parse the description and the comments that count, skipping texts not ``worth_parsing``."""
    if pull.number is None:
        return
    if worth_parsing(pull.body):
        for statement in _parse(pull.repo, pull.number, pull.body):
            yield statement, "stack_list" if statement.in_stack_list else "text"
    for comment in pull.comments:
        # Deleted accounts have no name, and are not all the same person.
        by_author = bool(pull.author) and comment.author.lower() == pull.author.lower()
        if (by_author or comment.trusted) and worth_parsing(comment.body):
            for statement in _parse(pull.repo, pull.number, comment.body):
                yield statement, "comment"


@lru_cache(maxsize=512)
def _parse(repo: str, number: int, markdown: str) -> tuple[_Statement, ...]:
    """Parse one description or comment of the pull with this number."""
    symbols = Symbols(repo, number)
    found: list[_Statement] = []
    seen: set[tuple[str, str, Certainty]] = set()
    # All the ranges share one limit, because many short ones would add up.
    range_budget = MOST_PULLS
    for mention in _mentions(list(blocks(markdown, symbols)), symbols):
        if mention.is_member_only:
            if member := symbols.get(mention.symbol or ""):
                found.append(_Statement(member, "", in_stack_list=True, is_member_only=True))
            continue
        if (key := (mention.symbol or mention.line, mention.range_tail, mention.certainty)) in seen:
            continue
        seen.add(key)
        quote = cut(" ".join(symbols.spell(mention.line)[:1000].split()), LONGEST_QUOTE)
        named = [first := symbols.get(mention.symbol or "")]
        between = range(0)
        if first and mention.range_tail and (last := range_end(first, mention.range_tail, symbols)):
            between = _between(first, last)
            if len(between) > range_budget:
                found.append(_Statement(None, quote, mention.in_stack_list, too_many=True))
                continue
            range_budget -= len(between)
            range_repo = split_name(first.pull)[0]
            named += [PullReference(pull_name(range_repo, n), n) for n in between]
            # Authors paste a range into each of its pulls. That must not make a pull depend on
            # itself.
            named = [one for one in (*named, last) if one and one.pull != pull_name(repo, number)]
        elif re.search(REF, mention.range_tail):  # One end is on another forge.
            named.append(symbols.get(mention.range_tail[-1]))
        for one in named:
            in_range = one is not None and one.number in between
            found.append(_Statement(one, quote, mention.in_stack_list, mention.certainty, in_range))
    return tuple(found)


def _mentions(all_blocks: Sequence[Block], symbols: Symbols) -> Iterator[Mention]:
    sections = SectionReader()
    end = 0
    for group, members in groupby(all_blocks, key=lambda block: block.group):
        run = list(members)
        start, end = end, end + len(run)
        if group:
            before, after = _text_before(all_blocks, start), _text_after(all_blocks, end)
            if (listed := in_stack_list(run, before, after, symbols)) is not None:
                # The entries of a stack list are other pulls' titles, so do not read them as prose.
                yield from listed
                sections = SectionReader()
                continue
        for index, block in enumerate(run, start):
            yield from sections.read(block)
            yield from in_written_order(block.text, _text_before(all_blocks, index), symbols)
            yield from in_prose(block.text)


def _between(first: PullReference, last: PullReference) -> range:
    if split_name(first.pull)[0].lower() != split_name(last.pull)[0].lower():
        return range(0)
    step = 1 if first.number < last.number else -1
    return range(first.number + step, last.number, step)


def _text_before(all_blocks: Sequence[Block], index: int) -> str:
    """The text that introduces a block, including a heading directly above that text."""
    near = all_blocks[max(0, index - 2) : index]
    if len(near) == 2 and (near[0].kind != "heading" or near[1].text.count(" ") < 3):
        near = near[1:]
    return "\n".join(block.text[-200:] for block in near if not block.group)


def _text_after(all_blocks: Sequence[Block], index: int) -> str:
    following = [block for block in all_blocks[index : index + 2] if block.kind != "rule"]
    return following[0].text[:200] if following else ""
