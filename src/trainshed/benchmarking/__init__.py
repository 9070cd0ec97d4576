"""What more devices buy: the points to time, and what follows from their figures."""
