# Short English texts with six emotions.
_target_: continual.data.emotions.Emotions
path: null  # a folder with train.txt, val.txt and test.txt, or Parquet files; null downloads
vocabulary: 16384  # words are hashed to this many ids
length: 48  # words kept from each text (word pieces, with an encoder)
encoder: null  # hub name or folder of a frozen model whose embeddings replace the words
