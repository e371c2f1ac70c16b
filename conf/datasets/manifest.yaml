corpora: [manifest]
