from tests.released.upgrades import BROKEN, unannounced


def test_a_break_is_allowed_only_with_a_step_among_the_upgrade_steps():
    broken = {"announced": "Back up", "elsewhere": "Changelog", "unwritten": "no such step"}
    breaks = [*broken, "unlisted", *BROKEN]
    assert unannounced(breaks, broken | BROKEN) == ["elsewhere", "unwritten", "unlisted"]
