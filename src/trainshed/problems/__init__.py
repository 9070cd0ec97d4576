"""The interface between the pipeline and a problem, and the packaged problems that stand on it.

interface.py, scorer.py   what a problem's hooks take and return; `Run` is in engines/run.py
problem.py                finds the hooks, with static_analysis.py
defaults/                 the hooks that a problem leaves out
fitting.py                calls `fit`
evaluation.py             the one scoring path, with classification/, regression.py and multilabel.py
packaging.py              what goes into a registered model; registered.py opens one
images/ jets/ qa/ generation/ tables/ text/
"""
