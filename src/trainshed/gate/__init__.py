"""The promotion gate, which decides whether a new version replaces the champion.

rules.py         the verdict: the baseline, the floor and the policy; any hold blocks a promotion
comparison.py    the overall comparison: both models scored on the same test examples
data_changes.py  holds for damaged data: classes or examples that were lost, replaced or relabelled
drift.py         holds for a table's broken columns, and how far its new rows have drifted
regressions.py   holds for regressions: by class, in loss, and on the champion's old test examples
settings.py      the thresholds, which are the `register` settings
names.py         what a registered model may be called
records.py       what the gate stores and prints

runtime/promotion.py runs these steps for the `register` task, adds the rules that need the registry, and
moves the aliases.
"""
