# 100,000 quark and gluon jets from Pythia 8 (Komiske, Metodiev and Thaler, arXiv:1810.05165).
problem: trainshed.jets
source: https://zenodo.org/record/3164691/files/QG_jets.npz?download=1#sha256=3f27a02eab06e8b83ccc9d25638021e6e24c9361341730961f9d560dee12c257
