# A pretrained ResNet from the Hugging Face Hub or a folder, with a new classification head.
_target_: trainshed.problems.images.models.pretrained.backbone
_schema_: trainshed.problems.images.settings.PretrainedResNet
pretrained: timm/resnet18.a1_in1k
frozen: true
backbone_lr_share: 0.006
