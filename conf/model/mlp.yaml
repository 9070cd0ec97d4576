# Flatten, then dense layers. No dropout and no batch norm.
_target_: trainshed.problems.images.models.mlp.mlp
_schema_: trainshed.problems.images.settings.Mlp
hidden: [128, 64]
