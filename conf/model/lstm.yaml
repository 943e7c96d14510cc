# Word embeddings and one LSTM layer, whose outputs are max-pooled over the text.
_target_: faircfl.Lstm
