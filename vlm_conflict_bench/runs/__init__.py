"""Run folders, and all that follows from their records: results, comparisons and merged shards."""
