import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.core.commands import expand, programs

awkward = st.text("a -'\"\\$`(){}*;&|#\n\té", min_size=1, max_size=8).filter(
    lambda t: t[-1] != "\n"
)


def printed(command, values, changed=()):
    done = subprocess.run(expand(command, values, changed), capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


@settings(max_examples=40)
@given(awkward)
def test_a_value_stays_one_word_however_the_author_quoted_it(value):
    forms = ["{v}", '"{v}"', "'{v}'", '"$(printf %s {v})"', """"$(printf %s "{v}")" """]
    assert printed(f"printf '%s\\0' {' '.join(forms)}", {"v": value}) == [value] * len(forms)
    assert printed(("printf", "%s\\0", "{v}", "-{v}"), {"v": value}) == [value, f"-{value}"]


@pytest.mark.parametrize("command", ["printf '%s\\0' {changed}", ("printf", "%s\\0", "{changed}")])
def test_changed_is_one_argument_for_each_file_and_never_an_option(command):
    assert printed(command, {}, ["a b", "-rf", "it's"]) == ["a b", "./-rf", "it's"]


def test_other_braces_are_left_alone():
    command = "input=own; printf '%s\\0' '{print}' ${input} {} {input}"
    assert printed(command, {"input": "{tree}", "tree": "x"}) == ["{print}", "own", "{}", "{tree}"]


def test_the_programs_of_a_command_are_those_outside_the_tree():
    assert programs("A=1 cmake . && /opt/bin/ninja | ./filter; {tree}/x") == {
        "cmake",
        "/opt/bin/ninja",
    }
    assert programs(("timeout", "9", "sh", "-e", "/x.sh", "/log")) == {"timeout", "sh", "/x.sh"}
    assert programs(("llc", "other")) == {"llc"}
    assert programs(("{tree}/llc",)) == set()
