"""From a table file to samples: its cells, their numbers, the columns' kinds, the features."""
