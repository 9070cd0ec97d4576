# Trains Imagenette at 02:30 each night. It is switched off: nothing trains unasked.
# To switch it on, resume it in Prefect's UI, or copy it to DIR/schedule/ and set `active: true`.
version: 1
recipe: train/imagenette
cron: "30 2 * * *"
timezone: Europe/London
overrides:
  - train.epochs=5
active: false
