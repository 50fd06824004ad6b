"""The runner, and an engine for each library that can run a model."""
