# Flatten, then dense layers. No dropout and no batch norm.
_target_: trainshed.images.models.mlp.mlp
_schema_: trainshed.images.models.settings.Mlp
hidden: [128, 64]
