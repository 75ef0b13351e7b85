"""The fake for a person: ``make fake-github REPO=PATH``. docs/reference/github.md describes it."""
