# 1,797 handwritten digits of 8 x 8 pixels, which ship inside scikit-learn.
source: sklearn:digits
image_size: 8
channels: 1
