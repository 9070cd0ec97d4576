# resnet with twice the widths and twice the blocks, for a GPU.
defaults: [resnet]
widths: [64, 128, 256, 512]
blocks: 2
