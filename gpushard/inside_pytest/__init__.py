"""What runs inside the user's pytest: a worker, the reporter, or a query for its options.

It uses the standard library and pytest 7 or later, on Python 3.8 or later.
"""
