# The network of benchmark/towers. Dropout is the fraction dropped, so 75% of the units are kept.
_target_: trainshed.problems.images.models.towers.towers
_schema_: trainshed.problems.images.settings.Towers
widths: [64, 256, 512]
hidden: [2048, 1024]
dropout: 0.25
