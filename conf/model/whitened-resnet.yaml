# resnet with a fixed stem, whose saved time goes on wider stages.
defaults: [resnet]
stem: whitening
widths: [48, 96, 192, 256]
