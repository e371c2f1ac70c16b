corpora: [table]
