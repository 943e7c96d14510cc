# Short English texts with six emotions.
_target_: faircfl.Emotions
