"""Deterministic, lazy builders of the datasets: rows are cheap, and pictures are made when they are loaded."""
