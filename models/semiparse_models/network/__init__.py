"""The neural network of the paper's section 2.1: embeddings, a BiLSTM, and a scorer for each part."""
