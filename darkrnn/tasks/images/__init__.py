"""Classifying images and clips."""
