# A Particle Flow Network: Phi on each particle, a sum over the jet, then F.
_target_: trainshed.problems.jets.pfn.pfn
_schema_: trainshed.problems.jets.settings.Pfn
phi_sizes: [120, 120, 100]
f_sizes: [120, 120, 120]
latent_dropout: 0.0
f_dropouts: 0.0
