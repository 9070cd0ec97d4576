# Predicts a house's heating load, with a PyTorch loop that is written by hand and resumes after a kill.
data: {problem: heating, source: houses.csv, target: load_kw, task: regression}
model: {lr: 0.01, epochs: 40}
