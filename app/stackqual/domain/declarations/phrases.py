"""The vocabulary of dependencies. Every repeat is bounded, which keeps parsing linear."""

import re

from stackqual.domain.declarations.references import CODE, OTHER, REF, SELF


def pattern(source: str) -> re.Pattern[str]:
    """Layout is ignored, and ``~`` is the one space or line break between two words."""
    return re.compile(source.replace("~", r"\s"), re.I | re.X)


PULLS = r"(?:PRs?|pull~requests?|pulls?|MRs?|patch(?:es)?|branch(?:es)?|changes?)"
THIS = rf"(?:(?:this(?:~(?:one|{PULLS}))?|it|mine|ours)\b|{SELF})"
WORD = rf"(?:[\w'@/+-]{{1,40}}+(?:\.\w{{1,20}}+){{0,3}}|{CODE})"
_MERGE = r"""(?:merg(?:e[ds]?|ing)|land(?:s|ed|ing)?|go(?:es)?~in|(?:be|get)~in|ship(?:s|ped)?
    |appl(?:y|ied)|submit(?:ted)?)"""
_MUST = r"(?:must|should|shall|(?:needs?|has|have|ought|got|is|are)~to|will~(?:need|have)~to)"
_NOT = r"(?:\b(?:not|cannot|never|dont)|n't)"
_WORK = r"(?:build|compile|work|pass|link|run|(?:be|go|turn)~green|ready|mergeable)"
_ON = r"(?:up)?on(?:~top~of)?"
_FIRST = rf"""(?: (?:first|beforehand)\b(?!~(?:for|before|in)~{OTHER})
    | (?:before|ahead~of|prior~to)~(?:(?:we~|you~)?(?:can~)?{_MERGE}~)?{THIS}
    | before~merg(?:e|ing)(?!~\w|~{OTHER}) )"""

LABEL = rf"""(?: (?:(?:hard|merge|PR|pull~request|upstream|required|stack|external|cross-repo)~)?
        (?:dependenc(?:y|ies)|dependency\(ies\)|deps?|pre-?req(?:uisite)?s?|blockers?)
        (?:~{PULLS})?
    | (?:parent|base|required|blocking|downstack|underlying)[\s-](?:PRs?|pull~requests?|pulls?)
    | parents? | depends | (?:{PULLS}~)?(?:to~)?(?:merge|land)~(?:these~)?first )(?:\(s\))?"""

LEAD = pattern(rf"""
    # Here the negation belongs to the phrase: "do not merge before", "will not build without".
    (?P<barred> (?: {_NOT}~(?:be~|get~|(?:ready|safe)~(?:to|for)~)?(?:{_MERGE}|{_WORK})
                  | \b(?:DNM|hold(?:~off)?(?:~on)?(?:~merging)?|draft|blocked|wait
                        |(?:CI|tests?|build|checks?|this|it)~(?:(?:will|is|are|be|stay)~){{0,2}}
                         (?:fail(?:s|ing)?|red|broken)) )
                (?:~{THIS})?(?:~(?:yet|in|as~a~draft))?,?
                ~(?:until(?:~after)?|till|without|unless) \b
              | {_NOT}~(?:be~)?{_MERGE}(?:~{THIS})?~(?:before|ahead~of|prior~to)\b )
  | \b(?: (?P<firm> depend(?:s|ing|[ae]nt)?(?:~(?:\w{{3,12}}ly|also))?[\s_-]?{_ON}
                  | (?:dependency|rel(?:y|ies|ying|iant)|contingent|predicated|gated)~{_ON}
                  | blocked[\s-](?:by|on|behind)
                  | (?:stack(?:s|ed)?|layered|chained)[\s-](?:{_ON}|onto|above|over|atop|after)
                  | wait(?:s|ing)?~(?:on|for) | awaiting
                  | (?<!when~)(?<!while~)(?<!by~)(?:{_MERGE}|comes?|goes|review(?:ed)?)
                    (?:~{THIS})?(?:~only)?[\s-](?:after|once|when)
                  | (?:ready|mergeable)(?:~for~review)?~(?:after|once|when) )
        | (?P<loose> requires? | needs? | (?:pre)?(?:assumes|supposes) | pending
                  | (?:(?:re)?based|buil(?:ds?|t|ding)|sits?|sitting)[\s-](?:{_ON}|onto|atop)
                  | (?:based|branch(?:ed|es)|forked|buil(?:ds?|t))(?:~{THIS})?~off(?:~of)?
                  | (?:based|built|stacked)~{THIS}~{_ON} | branched(?:~{THIS})?~from
                  | (?<!tested~)on~top~of | commits?~(?:is|are|comes?)~from
                  | atop | child~of | depends(?=~{REF}) )
        | (?P<label> (?:{LABEL}|after)(?=~?[:|])
                  | pre-?requisites?~(?:is|are) | pre-?req(?:uisite)?s?(?=~{REF}) )
        | (?P<order> merge | land | get | review ) (?=~{REF})
        | (?P<condition> once | after | when | as~soon~as ) (?=~{REF})
      )(?!\w)
""")
"""Words that a prerequisite follows. A ``loose`` one is as often about something else."""

FIRST = pattern(rf"~(?:in~|merged~)?{_FIRST} | ,?~(?:and~)?then~(?:{_MERGE}~)?{THIS}")
"""Completes "merge #1"."""

THEN_THIS = pattern(rf"""~(?:(?:is|are|has|have|gets?)~)?(?:been~)?(?:{_MERGE}|in),?~(?:then~)?
    (?: {THIS}~(?:can|will|should|is)~(?:be~)?(?:{_MERGE}|ready|good~to)
      | (?:we|I)~(?:can|will)~{_MERGE}~{THIS} )""")
"""Completes "once #1"."""

TRAIL = pattern(rf"""
    ,?~(?:which~)?(?:(?:both|all|also|still|really)~)?
    (?: {_MUST}~(?:(?:both|all|also)~)?(?:be~|get~)?(?:reviewed~and~)?(?:{_MERGE}|go|come)~{_FIRST}
      | {_MUST}~(?:be~merged|land|go~in)(?=[.!]|$)
      | (?:is|are|gets?)~(?:merged|landed|in)~{_FIRST}
      | {_MUST}~precede~{THIS}
      | (?:goes|lands|merges|comes)~(?:in~)?{_FIRST}
      | first,?~(?:and~)?then~{THIS}
      | (?:is|are)~(?:(?:a|an|the|both|also)~)?(?:(?:hard|strict|direct)~)?
        (?:pre-?req(?:uisite)?s?|dependenc(?:y|ies)|blockers?|required|needed|parent|base)
        (?:~(?:for|of|by|to|before)~{THIS}|~first|~here|(?=[.,;!\n]|~\(|$))
      | (?P<relative>{THIS})
        ~(?:depends~on|builds~on|needs|requires|is~(?:stacked|based|built)~on)(?=[.,;)]|$)
      | (?:blocks?|(?:is|are)~blocking)~{THIS} )
""")
"""Words that follow a prerequisite."""

TITLE = pattern(rf"\W{{0,8}}{LABEL}(?:~?(?:/|&|and)~?{LABEL})?(?:~\([^()]{{0,60}}\))?\W{{0,8}}")
"""A heading or a line that announces a list of prerequisites."""

ASIDE = pattern(rf"""\b(?: discussions?|feedback|comments?|ideas?|suggest\w*|issues?|bugs?
    |report\w*|reviews?|approach|design|proposal|analysis|findings|results?|numbers|decision|outcome
    |conversation|thread|follow-?ups?|related|see|cf|track\w*|discussed|described|mentioned|proposed
    |supersede\w*|replaces|reverts|similar|like|unlike|same|instead|except|not|no|none|nothing|but
    |optional\w*|(?:un)?blocks|(?:required|needed)~(?:by|for)|example|copy )\b
    | \b(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?):?~{REF}""")
"""Words that make a nearby reference something other than a prerequisite."""

WITHDRAWN = pattern(rf"""[\s(:,|\u2013\u2014-]{{1,4}}(?:(?:is|was|but|now|it's)~){{0,2}}
    (?: no~longer | (?:not~)?any~?more | optional(?:ly)?(?!~\w) | nice~to~have
      | (?:not|isn't)~(?:\w{{3,12}}ly~)?(?:needed|required|necessary|a~(?:dep|prereq|block))
      | (?:depends~on|builds~on|is~(?:stacked~on|blocked~by)|needs|requires)~{THIS} )""")
"""Follows a reference, and takes it back."""

HINT = pattern("""depend|requir|need|block|stack|base|buil|top|wait|reli|rely|merg|land|prereq|first
    |://|!\\d""")
"""A text without any of these is not searched for dependencies that name no pull."""
