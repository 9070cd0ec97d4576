# 300 made-up images, which make_shapes.py writes.
source: shapes.zip
sha256: 5a2ebaa0ce5b6c4de07d5865323e781dc104e0b5ba653110ab651e9fa9b98d51
image_size: 16
channels: 1
val_share: 0.15
