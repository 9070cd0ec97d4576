# A convolution and a pooling for each width, then a dense layer with dropout.
_target_: trainshed.problems.images.models.convnet.convnet
_schema_: trainshed.problems.images.settings.ConvNet
widths: [32, 64]
hidden: 128
dropout: 0.25
