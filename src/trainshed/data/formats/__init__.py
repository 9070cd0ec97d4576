"""Readers of file formats: archives, tables, arrays and text."""
