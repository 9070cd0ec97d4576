from trainshed.picture_sets.prepare import prepare as prepare
