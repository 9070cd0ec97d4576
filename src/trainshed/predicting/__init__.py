"""`trainshed predict`: from a user's files, through a registered model, to rows of answers."""
