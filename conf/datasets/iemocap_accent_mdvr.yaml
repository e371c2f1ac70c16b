corpora: [iemocap, accent, mdvr]
