"""Checkpoints for a run that may be killed. The rules are in the core's series.hpp."""
