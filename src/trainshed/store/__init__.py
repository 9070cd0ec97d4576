"""What is kept under TRAINSHED_HOME, and how it is keyed."""
