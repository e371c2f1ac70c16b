corpora: [synthetic]
