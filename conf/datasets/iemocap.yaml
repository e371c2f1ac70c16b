corpora: [iemocap]
