"""Fitted models as text and pictures."""
