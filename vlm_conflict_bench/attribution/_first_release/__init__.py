"""Version 1 of the rules, faults included. Never correct these: entries that they scored are checked by them.

The matching of facts has not changed but for `facts._comparable`, and so is not here.
"""
