"""`gpushard repro`: runs a past run's failures and suspects again, on this machine.

`replica` decides what of its journal may be used here, `cases` chooses the tests, and `rerun` runs
them.
"""
