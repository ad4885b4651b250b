"""Parallel execution in threads, in processes and on Ray, and the hardware that is available for it."""
