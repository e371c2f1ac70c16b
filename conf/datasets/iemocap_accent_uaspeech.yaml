corpora: [iemocap, accent, uaspeech]
