"""Audits and explanations: which words a model relies on."""
