"""The fake for a person: ``make fake-github REPO=PATH``. docs/github.md describes it."""
