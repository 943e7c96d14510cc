"""This package uses a run's model on new data: to predict, to evaluate and to export.

`finished` opens a run's models, from an `origin` that is the run's folder or a real site's own.
`reading` turns new data into their `Inputs`. From those, `predictions` makes the answers, which
`evaluation` compares with the labels. `model` offers all that to Python. `export` writes a model as
ONNX, to be used without faircfl, and `export_folder` knows the folders that hold one.
"""
