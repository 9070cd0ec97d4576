# The device that `strategy.devices` names; else the first GPU, or else the CPU.
name: one_device
