"""Audio files to tables of acoustic features and model layers."""
