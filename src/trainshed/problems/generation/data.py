from trainshed.data.images.prepare import prepare as prepare
