"""`gpushard repro`: runs a past run's failures and suspects again, on this machine.

`own_run` knows the user's own runs, `replica` decides what of any other's journal may be used here,
`cases` and `naming` choose the tests, and `rerun` runs them.
"""
