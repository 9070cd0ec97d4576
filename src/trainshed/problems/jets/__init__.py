"""Classification of jets, or of any sets of particles: its settings, its steps and its network."""
