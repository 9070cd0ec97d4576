# Imagenette (Jeremy Howard, fast.ai): ten classes of ImageNet. Its val/ folder is our test split.
source: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz#sha256=64d0c4859f35a461889e0147755a999a48b49bf38a7e0f9bd27003f10db02fe5
image_size: 128
val_share: 0.05
class_titles:
  n01440764: tench
  n02102040: English springer
  n02979186: cassette player
  n03000684: chain saw
  n03028079: church
  n03394916: French horn
  n03417042: garbage truck
  n03425413: gas pump
  n03445777: golf ball
  n03888257: parachute
