corpora: [iemocap, l2arctic, mdvr]
