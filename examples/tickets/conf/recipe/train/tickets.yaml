# Gives a support ticket any number of tags, with Keras, a loss of its own and a metric of its own.
data: {problem: tickets, source: tickets.csv, target: [billing, delivery, login], task: multilabel}
model: {width: 32}
train: {epochs: 6, batch_size: 32, lr: 0.02}
