"""What release 0.1.0 offered and stored must keep working. Never mend a failure here by recording anew."""
