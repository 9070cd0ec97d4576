# The classic towers: variables on the CPU, and one tower on each GPU, or on `strategy.devices`.
name: central_storage
