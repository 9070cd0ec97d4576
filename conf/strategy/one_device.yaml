# The first GPU, or else the CPU.
name: one_device
