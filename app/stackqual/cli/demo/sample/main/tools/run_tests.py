"""Runs the unit tests and writes JUnit XML. Run it as `python3 -m tools.run_tests REPORT`."""

import sys
import unittest
from xml.etree.ElementTree import Element, ElementTree, SubElement


class Result(unittest.TextTestResult):
    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)
        self.passed = []

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed.append((test, ""))


def main(report: str) -> int:
    result = unittest.TextTestRunner(resultclass=Result).run(unittest.TestLoader().discover("."))
    endings = {
        None: result.passed,
        "failure": result.failures + [(test, "it passed") for test in result.unexpectedSuccesses],
        "error": result.errors,
        "skipped": result.skipped + result.expectedFailures,
    }
    suite = Element("testsuite", name="tests")
    for ending, tests in endings.items():
        for test, text in tests:
            group, _, name = test.id().rpartition(".")
            case = SubElement(suite, "testcase", classname=group, name=name)
            if ending:
                SubElement(case, ending, message=text.strip().rpartition("\n")[2]).text = text
    ElementTree(suite).write(report)
    return 0 if result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
