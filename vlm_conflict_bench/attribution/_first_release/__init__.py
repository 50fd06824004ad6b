"""Version 1 of the rules, faults included. Never correct these: entries that they scored are checked by them.

The rules for facts are the same in both versions, and so are not here.
"""
