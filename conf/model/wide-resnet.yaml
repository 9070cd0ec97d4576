# whitened-resnet with wider stages and twice the blocks, for a GPU.
defaults: [whitened-resnet]
widths: [64, 128, 256, 512]
blocks: 2
