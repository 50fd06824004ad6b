"""The builder of `context-memory`: entities from drawn flags, a user's table or a Wikimedia harvest."""
