"""Deterministic, lazy dataset builders: rows are cheap, and pictures are made when they are loaded."""
