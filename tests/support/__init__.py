"""What the library's tests share: brute-force references, the suite that structures inherit, and helpers."""
