corpora: [ravdess, l2arctic, uaspeech]
