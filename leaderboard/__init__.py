"""The leaderboard. Its entries are kept in `entries/`."""
