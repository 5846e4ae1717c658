"""A GPU for machines that have none."""
