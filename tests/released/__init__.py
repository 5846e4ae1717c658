"""What the releases offered and stored must keep working. Never mend a failure here by recording anew."""
