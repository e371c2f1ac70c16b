corpora: [mdvr]
