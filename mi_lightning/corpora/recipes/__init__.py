"""The published corpora. Each module declares one `LAYOUT`, and is named after its corpus."""
