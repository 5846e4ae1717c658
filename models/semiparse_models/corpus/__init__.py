"""From files to parsed files: one or a folder of them, in this process or on a cluster."""
