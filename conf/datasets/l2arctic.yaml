corpora: [l2arctic]
