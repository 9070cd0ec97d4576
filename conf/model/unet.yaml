# A class-conditional UNet with 83 weight arrays. docs/reference/settings.md lists its settings.
_target_: trainshed.problems.generation.unet.unet
_schema_: trainshed.problems.generation.unet_settings.UNet
pretrained: null
subtree: null
time_scale: 1000
groups: 8
# With model.pretrained, the rest follows from the checkpoint's shapes.
widths: [16, 32, 64]
class_width: 64
time_width: null
cond_widths: [128, 128]
conditioning: shift
norm_first: false
kernel: 3
down_kernel: 3
up_kernel: 4
out_kernel: 3
first_up: up1
