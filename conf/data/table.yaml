# Your own table. See docs/data.md.
_target_: continual.data.table.Table
path: null  # a CSV, TSV, Parquet or xlsx file, or a folder with just one
client: null  # a column that says which client holds each row
task: null  # a column that says which task each row belongs to
label: label  # the column that holds the class
group: null  # a column, such as sex, between whose values the gap in accuracy is measured
text: null  # a column of text to learn from
numeric: []  # columns to read as numbers and standardise, whatever they look like
binary: []  # columns to read as 0 or 1
categorical: []  # columns to read as categories
ignore: []  # columns to leave out
category_width: 32  # features for each categorical column
exact_names: false  # true accepts "Cat" and "cat." as two names; false stops at them
decimal: null  # point or comma; null takes the mark that the file shows, or stops
encoding: null  # of a text file, such as cp1252; null reads UTF-8, UTF-16 and UTF-32
sheet: null  # of a workbook; null takes the one sheet that has the label column
vocabulary: 16384  # words are hashed to this many ids
length: 48  # words kept from each text (word pieces, with an encoder)
encoder: null  # hub name or folder of a frozen model whose embeddings replace the words
