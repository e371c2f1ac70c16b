corpora: [kaldi]
