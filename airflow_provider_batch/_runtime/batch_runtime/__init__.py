"""
What calls a Python function on the cluster, where there is only the standard library of Python 3.9 or later.

Shipped source and stored pickles name this package, so its name is part of their format. Jobs may be short and
many, so what a call with plain values does not need is imported late.
"""
