"""Random rule systems, and their meaning. Only `translation` imports semiparse."""
