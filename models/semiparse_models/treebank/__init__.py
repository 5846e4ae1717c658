"""Sentences, dependency trees and the CoNLL formats. Nothing here depends on the network."""
