corpora: [uaspeech]
