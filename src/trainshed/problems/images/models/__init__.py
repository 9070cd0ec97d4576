"""The packaged architectures, a file each so that editing one retrains no other."""
