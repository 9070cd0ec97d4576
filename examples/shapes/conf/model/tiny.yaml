_target_: my_models.tiny
width: 16
