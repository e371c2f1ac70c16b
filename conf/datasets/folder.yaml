corpora: [folder]
