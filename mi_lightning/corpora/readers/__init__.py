"""Readers of user data: directories, manifests, tables, Kaldi directories and embeddings."""
