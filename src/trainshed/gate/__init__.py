"""Decides whether a new version takes the place of the champion."""
