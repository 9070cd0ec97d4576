# A process for each GPU, for each of `strategy.devices`, or on each of `strategy.hosts`.
name: multi_worker
