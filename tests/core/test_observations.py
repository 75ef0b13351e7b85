import pytest

from stackqual.core.observations import Observation, Status, is_suspect, same_outcomes, transition


def runs(text):
    """``ok:a`` has output a; ``wrong:elf=2`` has two violations of check elf."""
    made = []
    for word in text.split():
        status, _, more = word.partition(":")
        defects = {k: (int(n),) for k, _, n in (d.partition("=") for d in more.split(",")) if n}
        made.append(Observation(Status(status), output=more or "out", defects=defects))
    return made


@pytest.mark.parametrize(
    ("baseline", "candidate", "counted"),
    [
        ("ok", "ok", "same"),
        ("ok:a", "ok:b", "changed"),
        ("refused", "ok", "fixed"),
        ("ok ok", "refused refused", "regressed"),
        ("ok ok", "failed crashed", "regressed"),
        ("refused refused", "wrong:elf=1 wrong:elf=1", "worsened"),
        ("wrong:elf=1", "wrong:elf=2", "worsened"),
        ("wrong:elf=2", "wrong:elf=1,idempotent=1", "worsened"),
        ("wrong:elf=2", "wrong:elf=1", "still_failing"),
        ("wrong:elf=1", "refused", "still_failing"),
        ("failed", "failed", "still_failing"),
        ("ok ok", "failed ok", "flaky"),
        ("ok ok", "failed failed ok ok ok", "flaky"),
        ("ok failed", "failed failed", "flaky"),
        ("timeout ok", "timeout timeout", "flaky"),
        ("timeout ok", "failed failed", "regressed"),
        ("timeout ok", "ok ok", "same"),
        ("", "ok", "unknown"),
        ("ok", "", "unknown"),
    ],
)
def test_the_table_of_transitions(baseline, candidate, counted):
    assert transition(runs(baseline), runs(candidate)) == counted


def test_suspects_are_would_be_regressions_and_baseline_time_outs():
    assert is_suspect(runs("ok"), runs("failed"))
    assert is_suspect(runs("timeout"), runs("failed"))
    assert not is_suspect(runs("failed"), runs("failed"))


def test_flakiness_is_excused_only_by_the_same_outcomes():
    assert same_outcomes(runs("ok failed"), runs("failed ok"))
    assert not same_outcomes(runs("ok failed"), runs("failed failed"))
    assert not same_outcomes(runs("ok failed"), runs("ok crashed"))
    assert not same_outcomes(runs("ok wrong:elf=1"), runs("ok wrong:elf=2"))
