"""The parser's neural network (section 2.1 of the paper): embeddings, a BiLSTM, scorers and a tagger."""
