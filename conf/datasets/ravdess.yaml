corpora: [ravdess]
