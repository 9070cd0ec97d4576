# Predicts which customers will leave, with scikit-learn.
data: {problem: churn, source: customers.csv, target: churned, task: classification, ignore: [id]}
model: {depth: 3}
