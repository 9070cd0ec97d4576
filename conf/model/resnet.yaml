# The first width is the stem's. Each later one halves the image and adds `blocks` residual blocks.
_target_: trainshed.problems.images.models.resnet.resnet
_schema_: trainshed.problems.images.settings.ResNet
widths: [32, 64, 128, 256]
blocks: 1
stem: learned
