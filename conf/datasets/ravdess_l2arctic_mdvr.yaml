corpora: [ravdess, l2arctic, mdvr]
