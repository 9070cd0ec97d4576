# Retrains at 02:30 each night while `trainshed up --config-dir conf` runs. To switch it on, set `active: true`.
version: 1
recipe: train/churn
cron: "30 2 * * *"
timezone: UTC
active: false
