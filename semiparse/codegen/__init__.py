"""The code generator: from a program and an algebra to a kernel. Start reading at `pipeline.py`."""
