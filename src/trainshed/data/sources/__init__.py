"""Fetches what `data.source` names: paths, URLs and buckets."""
