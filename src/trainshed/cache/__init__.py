"""The cache under TRAINSHED_HOME: how results are keyed, stored, locked and freed."""
