"""A false context against what the model remembers of a named or pictured entity. Start with `trials`."""
