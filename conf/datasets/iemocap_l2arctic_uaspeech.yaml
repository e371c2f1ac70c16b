corpora: [iemocap, l2arctic, uaspeech]
