"""Two colour words in other inks. Start with `trials`."""
