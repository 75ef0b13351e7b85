"""The baseline's form of a suite's tests, put onto the candidate's code."""
