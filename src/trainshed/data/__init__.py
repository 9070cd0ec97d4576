"""From a user's source to a prepared data set: fetching, file formats, splits and the manifest."""
