# Short English texts with six emotions.
_target_: continual.data.emotions.Emotions
