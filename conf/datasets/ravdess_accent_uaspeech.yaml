corpora: [ravdess, accent, uaspeech]
