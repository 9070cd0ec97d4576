"""What all classifiers share: metrics, the report, scoring for the gate, and the label audit."""
