"""Checks of the training rows and of a fitted model: copies, leaks, unread dates, poor scores."""
