corpora: [accent]
