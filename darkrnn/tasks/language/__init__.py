"""Modelling text."""
