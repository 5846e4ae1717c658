"""What is kept on disk: text files, tensor files and the model folder."""
