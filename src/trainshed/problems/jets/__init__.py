"""Classification of jets, or of any sets of particles."""
