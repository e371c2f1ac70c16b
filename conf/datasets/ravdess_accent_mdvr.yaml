corpora: [ravdess, accent, mdvr]
