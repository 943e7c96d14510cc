# Word embeddings and one LSTM layer, whose outputs are max-pooled over the text.
_target_: continual.models.lstm.Lstm
embedding: 8  # numbers for each word; the embeddings are most of the model's bytes
hidden: 32  # size of the LSTM's state
