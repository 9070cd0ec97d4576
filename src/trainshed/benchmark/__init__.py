"""The scaling benchmark: which device counts to time, the timing, and its report."""
